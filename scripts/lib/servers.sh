# shellcheck shell=bash
# Runs a command beside an S3 server and an HDFS of its own. The kernel picks
# every port, so any number of runs can share a machine.

# shellcheck source=scripts/lib/tools.sh
. "$(dirname "${BASH_SOURCE[0]}")/tools.sh"

# await NAME PID PROBE... prints the output of PROBE once there is any.
await() {
	local name=$1 pid=$2 deadline=$((SECONDS + 180))
	shift 2
	until "$@" 2>/dev/null | grep .; do
		if ! kill -0 "$pid" 2>/dev/null || ((SECONDS > deadline)); then
			tail -n 30 "$run/$name.log" >&2
			die "the $name server did not start"
		fi
		sleep 0.1
	done
}

# listening_address reads to the end: if ss died of SIGPIPE, await would ask again, and print the address twice.
listening_address() { ss -Hltnp | awk -v owner="pid=$1," 'index($0, owner) && !found++ { print $4 }'; }

# isolate keeps the tests away from the accounts and clusters of whoever runs them.
isolate() {
	unset "${!AWS_@}" "${!HADOOP_@}" "${!VGW_@}"
	export AWS_ACCESS_KEY_ID=mountfs AWS_SECRET_ACCESS_KEY=mountfs-secret AWS_REGION=us-east-1
	export AWS_EC2_METADATA_DISABLED=true AWS_CONFIG_FILE=/dev/null AWS_SHARED_CREDENTIALS_FILE=/dev/null
	export HADOOP_CONF_DIR=$run/conf TMPDIR=$run/tmp
}

start_servers() {
	local s3 hdfs
	# In sessions of their own, they outlive a Ctrl-C for long enough to let mounts drain.
	HADOOP_OPTS=-Xmx768m setsid hadoop "$lib/Hdfs.java" "$run/hdfs" >"$run/HDFS.log" 2>&1 </dev/null &
	hdfs=$!
	setsid versitygw --port 127.0.0.1:0 --access "$AWS_ACCESS_KEY_ID" --secret "$AWS_SECRET_ACCESS_KEY" \
		--region "$AWS_REGION" --keep-alive --quiet posix "$run/s3" >"$run/S3.log" 2>&1 </dev/null &
	s3=$!
	servers=("$s3" "$hdfs")
	disown "${servers[@]}"

	MOUNTFS_TEST_S3=http://$(await S3 "$s3" listening_address "$s3")
	MOUNTFS_TEST_HDFS=$(await HDFS "$hdfs" cat "$run/hdfs/address")
	export MOUNTFS_TEST_S3 MOUNTFS_TEST_HDFS AWS_ENDPOINT_URL=$MOUNTFS_TEST_S3
}

clean_up() {
	local mount
	findmnt -rno TARGET | sort -r | while read -r mount; do
		printf -v mount %b "$mount"
		[[ $mount != "$run"/* ]] || fusermount3 -uz "$mount" || umount -l "$mount" || true
	done
	kill -KILL "${servers[@]}" 2>/dev/null || true
	chmod -R u+rwX "$run" 2>/dev/null || true
	rm -rf --one-file-system "$run"
}

# with_servers CMD... runs CMD. Its temporary files, and the mounts among them, go when the script exits.
with_servers() {
	servers=()
	run=$(realpath "$(mktemp -d -t mfs.XXXXXX)")
	trap clean_up EXIT
	trap 'exit 130' INT
	trap 'exit 143' TERM HUP
	chmod 755 "$run" # some tests act as other users
	mkdir "$run"/{conf,hdfs,s3} && mkdir -m 1777 "$run/tmp"
	isolate
	start_servers
	"$@"
}
