# shellcheck shell=bash
# Installs what the tests need. Sourced by servers.sh.

lib=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
cache=${MOUNTFS_TEST_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/mountfs-test}
maven=${MOUNTFS_TEST_MAVEN:-https://repo.maven.apache.org/maven2}
jdk_version=25
versitygw_version=v1.12.0
python_packages=(duckdb==2.0.1 pyarrow==27.0.0)

# COMMAND:PACKAGE, for each program that the tests run.
packages=(
	curl:curl
	fusermount3:fuse3
	getfattr:attr
	git:git
	parallel:parallel
	python3:python3
	rsync:rsync
	s3fs:s3fs
	sqlite3:sqlite3
	ss:iproute2
	unzip:unzip
	vim:vim
	zip:zip
)

say() { echo "${0##*/}: $*" >&2; }
die() { say "$@" && exit 1; }

# install_packages COMMAND:PACKAGE... installs the package of each command that is missing.
install_packages() {
	local entry missing=() sudo=()
	for entry; do
		PATH=$PATH:/usr/sbin command -v "${entry%%:*}" >/dev/null || missing+=("${entry#*:}")
	done
	((${#missing[@]})) || return 0
	command -v apt-get >/dev/null || die "install these and run again: ${missing[*]}"
	((EUID == 0)) || sudo=(sudo)
	say "installing with apt: ${missing[*]}"
	"${sudo[@]}" apt-get -qq update
	"${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
		apt-get -qq install -y --no-install-recommends ca-certificates "${missing[@]}" >/dev/null
}

# find_jdk exports JAVA_HOME, for a JDK of jdk_version or later.
find_jdk() {
	local home
	for home in "${JAVA_HOME-}" /usr/lib/jvm/*; do
		if [[ $("$home/bin/javac" -version 2>/dev/null) =~ ^javac\ ([0-9]+) ]] && ((BASH_REMATCH[1] >= jdk_version)); then
			export JAVA_HOME=$home
			return
		fi
	done
	return 1
}

install_jdk() {
	local package=openjdk-$jdk_version-jdk-headless
	find_jdk && return
	# Older distributions lack the package. The subshell lets the advice below follow any failure.
	(install_packages "$package:$package") || true
	find_jdk || die "found no JDK $jdk_version or later: install $package," \
		"or Temurin $jdk_version from https://adoptium.net, and set JAVA_HOME to its folder"
}

# install_jars LIST fetches the jars that LIST pins and prints their class path.
install_jars() {
	local sum coordinates group name version jar jars=()
	mkdir -p "$cache/jars"
	while read -r sum coordinates; do
		IFS=: read -r group name version <<<"$coordinates"
		jar=$cache/jars/$name-$version.jar
		if [[ ! -f $jar ]]; then
			say "downloading $coordinates into $cache/jars"
			curl -fsSL --retry 3 -o "$jar.$$" "$maven/${group//.//}/$name/$version/${jar##*/}" || die "could not download $coordinates"
			sha256sum --status -c <<<"$sum $jar.$$" || { rm "$jar.$$" && die "$coordinates does not match its checksum in $1"; }
			mv "$jar.$$" "$jar"
		fi
		jars+=("$jar")
	done < <(grep -v '^#' "$1")
	(IFS=: && echo "${jars[*]}")
}

require_go() { command -v go >/dev/null || die "Go is missing: see https://go.dev/doc/install"; }

# install_go_tool PACKAGE VERSION builds a program into the cache, once, and puts it on PATH.
install_go_tool() {
	local name=${1##*/}
	local dir=$cache/$name-$2
	if [[ ! -x $dir/$name ]]; then
		say "building $name $2 into $dir (a minute or two)"
		mkdir -p "$dir"
		GOBIN=$dir/$$ go install "$1@$2"
		mv "$dir/$$/$name" "$dir/" && rmdir "$dir/$$"
	fi
	PATH=$dir:$PATH
}

install_versitygw() { install_go_tool github.com/versity/versitygw/cmd/versitygw "$versitygw_version"; }

# install_python makes an environment with python_packages in the cache, once, and puts it on PATH.
install_python() {
	local dir
	dir=$cache/python$(printf -- '-%s' "${python_packages[@]/==/-}")
	if [[ ! -f $dir/installed ]]; then
		python3 -c 'import ensurepip' 2>/dev/null || install_packages python3-venv:python3-venv
		say "installing ${python_packages[*]} into $dir"
		python3 -m venv "$dir"
		"$dir/bin/pip" install --quiet --disable-pip-version-check --no-compile --only-binary :all: "${python_packages[@]}"
		touch "$dir/installed"
	fi
	PATH=$dir/bin:$PATH
}

install_tools() {
	require_go
	install_packages "${packages[@]}"
	install_jdk
	MOUNTFS_TEST_CLASSPATH=$(install_jars "$lib/jars.txt")
	export MOUNTFS_TEST_CLASSPATH
	install_versitygw
	install_python
	PATH=$lib/bin:$PATH
}
