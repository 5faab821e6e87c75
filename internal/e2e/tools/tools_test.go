package tools

import (
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/mountfs/mountfs/internal/testcluster"
)

// describe prints all that cp -a keeps of a tree. HDFS keeps times to the millisecond.
const describe = `describe() (
	cd "$1"; find . -print0 | sort -z | xargs -0 stat -c '%N %F %a %u:%g %.3Y'
	find . ! -type l -print0 | sort -z | xargs -0 getfattr -d
);`

// writeSource makes a local tree, src, with each kind of attribute that the store keeps.
func (m *mount) writeSource() {
	m.t.Helper()
	m.writeTree("src", scaled(20, 500))
	if m.onS3() {
		m.run(`ln -s d0/e0 src/link; ln -s 'no where' src/dangling`)
	}
	m.run(`
		echo '#!/bin/sh' >src/script; echo secret >src/d1/private
		setfattr -n user.origin -v 'sensor 7' src/script src/d2; setfattr -n user.Bytes -v 0x00ff src/empty
		chmod 754 src/script; chmod 600 src/d1/private; chmod 444 src/empty; chmod 750 src/d1; chmod 1777 src/hollow
		[[ $EUID != 0 ]] || chown -R nobody:daemon src/d2
		find src -exec touch -h -d '2021-03-04 05:06:07.25' {} +; touch -d '1999-12-31 23:59:59' src/script`)
}

func TestRsyncSendsOnlyWhatChanged(t *testing.T) {
	t.Parallel()
	onBoth(t, func(_ *testing.T, m *mount) {
		m.writeSource()
		m.run(`rsync -aX src/ $M/d/`)
		m.prints(`rsync -aXi src/ $M/d/`)
		m.afresh()
		m.prints(`rsync -aXi src/ $M/d/`)
		m.prints(`echo SECRET >src/d1/private; rsync -aXi src/ $M/d/`, ">f..t...... d1/private")
		m.run(`rm -r src/d3; touch -d 2022-02-02 src; rsync -aX --delete src/ $M/d/`)
		m.afresh()
		m.run(describe + `diff <(describe src) <(describe $M/d); diff -r --no-dereference src $M/d`)
	})
}

func TestCpAndTarKeepAttributes(t *testing.T) {
	t.Parallel()
	onBoth(t, func(t *testing.T, m *mount) {
		m.writeSource()
		if b, isS3 := m.store.(bucket); isS3 {
			b.seed("tar/src/d1/private") // its directories have no markers
			m.afresh()
		}
		m.run(`
			cp -a src $M/cp
			cp -a src moving; mv moving $M/mv
			tar cf t.tar --xattrs src; mkdir -p $M/tar; tar xpf t.tar --xattrs -C $M/tar`)
		check := describe + `for d in $M/cp $M/mv $M/tar/src; do diff <(describe src) <(describe $d); diff -r --no-dereference src $d; done`
		m.run(check)
		m.afresh()
		m.run(check)
		m.prints(`tar df t.tar -C $M/tar`)
	})
}

func TestPermissionsSurviveHDFSToS3AndBack(t *testing.T) {
	t.Parallel()
	m, _, cluster := mountBoth(t)
	m.store = cluster
	m.writeSource()
	for _, step := range []string{`cp -a src $M/cluster/a`, `cp -a $M/cluster/a $M/lake/b`, `cp -a $M/lake/b $M/cluster/c`, `mv $M/cluster/a $M/lake/d; mv $M/lake/b $M/cluster/e`} {
		m.run(step)
		m.afresh()
	}
	m.run(describe + `for d in $M/cluster/c $M/lake/d $M/cluster/e; do diff <(describe src) <(describe $d); done`)
	info, err := cluster.Client.Stat(cluster.Join("c/script"))
	ok(t, err)
	equal(t, "the mode on HDFS", info.Mode(), 0o754)
}

const makeRepo = `
	git config --global user.name test; git config --global user.email test@example.com
	git config --global init.defaultBranch main; git config --global safe.directory '*'
	git init -q repo; cp -r tree/. repo; git -C repo add .; git -C repo commit -qm first;`

func TestGit(t *testing.T) {
	t.Parallel()
	onBoth(t, func(_ *testing.T, m *mount) {
		m.writeTree("tree", scaled(20, 1000))
		m.run(makeRepo + `
			git clone -q file://$PWD/repo $M/r; cd $M/r
			echo new >new; chmod +x new; git rm -q empty; git add new; git commit -qm second
			git clone -q . ../linked # tries hard links first
			git gc -q; git fsck --strict`)
		m.afresh()
		m.prints(`
			for r in r linked; do
				cd $M/$r; git fsck --strict; git status --short; git log --format=%s
			done
			cd $M/r; git checkout -q HEAD~; git gc -q --prune=now; git fsck; diff -r -x .git -x hollow ~/repo .`,
			"second", "first", "second", "first")
	})
}

func TestSignalsAndLatencyInterruptNothing(t *testing.T) {
	t.Parallel()
	m := mountProxied(t, newBucket(t), testcluster.Faults{})
	m.writeTree("tree", 5)
	m.run(makeRepo + `cp "$(command -v mountfs)" $M/program`)
	m.afresh()
	m.proxy.Set(testcluster.Faults{Latency: 100 * time.Millisecond})
	// Git's progress meter runs on SIGALRM, and Go's scheduler on SIGURG.
	m.run(`git clone --progress file://$PWD/repo $M/r 2>progress || cat progress >&2; git -C $M/r fsck; $M/program --help`)
}

func TestSqlite(t *testing.T) {
	t.Parallel()
	onBoth(t, func(_ *testing.T, m *mount) {
		m.run(`for mode in delete wal; do
			sqlite3 $M/$mode.db "pragma journal_mode=$mode; create table t(x, y); create index i on t(y);
				insert into t select value, randomblob(100) from generate_series(1, 5000);
				delete from t where x % 2; begin; delete from t; rollback; vacuum"
			for writer in 1 2; do sqlite3 -cmd '.timeout 60000' $M/$mode.db "insert into t values (0, $writer)" & done
			wait -n; wait
		done`)
		m.stores("delete.db", "wal.db")
		m.afresh()
		m.prints(`for db in $M/*.db; do sqlite3 $db 'pragma integrity_check; select count(*) from t'; done`, "ok", "2502", "ok", "2502")
	})
}

func TestEditorsAndArchivers(t *testing.T) {
	t.Parallel()
	onBoth(t, func(_ *testing.T, m *mount) {
		m.writeTree("src", 20)
		m.run(`seq 3 >$M/f; chmod 640 $M/f; zip -qr $M/z.zip src`)
		m.afresh()
		m.run(`
			for copy in yes no; do vim -Nes -u NONE -i NONE -c "set swapfile writebackup backupskip= backupcopy=$copy" -c "normal Go$copy" -c wq $M/f; done
			sed -i s/2/two/ $M/f
			echo late >src/late; zip -q $M/z.zip src/late; unzip -q $M/z.zip -d $M/z`)
		m.afresh()
		m.prints(`cat $M/f; stat -c %a $M/f; ls -A $M; diff -r src $M/z/src; unzip -tqq $M/z.zip`,
			"1", "two", "3", "yes", "no", "640", "f", "z", "z.zip")
	})
}

func tablesScript(t *testing.T) string {
	path, err := filepath.Abs("testdata/tables.py")
	ok(t, err)
	return "python3 " + strconv.Quote(path)
}

func TestParquetAndORC(t *testing.T) {
	t.Parallel()
	onBoth(t, func(t *testing.T, m *mount) {
		m.run(tablesScript(t) + ` write $M`)
		m.afresh()
		m.run(tablesScript(t) + ` check $M`)
	})
}

func TestColumnsAreReadOnce(t *testing.T) {
	t.Parallel()
	m := mountProxied(t, newBucket(t), testcluster.Faults{})
	needed, err := strconv.ParseInt(strings.TrimSpace(m.run(tablesScript(t)+` write_wide $M `+strconv.Itoa(scaled(2, 40)))), 10, 64)
	ok(t, err)
	m.afresh()
	m.proxy.Forget()
	m.run(tablesScript(t) + ` read_wide $M`)
	var sent int64
	for _, r := range m.proxy.Requests("GetObject") {
		sent += r.Sent
	}
	if t.Logf("fetched %d bytes for columns of %d", sent, needed); sent > 6*needed {
		t.Error("that is too many")
	}
}

func TestEverydayCommands(t *testing.T) {
	t.Parallel()
	onBoth(t, func(_ *testing.T, m *mount) {
		m.writeTree("srv", 10)
		m.run(`
			mkdir $M/{raw,bk,restore,in}; for i in 1 2 3 4; do seq $i | gzip >$M/raw/$i.gz; done
			tar czf $M/bk/site.tgz srv; seq 100000 | gzip >$M/bk/db.gz; tar xzf $M/bk/site.tgz -C $M/restore
			echo a,b >x.csv; cp x.csv $M/in/.x.tmp; mv $M/in/.x.tmp $M/in/x.csv; touch -d '40 days ago' $M/in/old.csv
			echo 'print("ran")' >$M/job.py; for i in 1 2; do python3 $M/job.py >>$M/run.log 2>&1; done`)
		m.afresh()
		m.prints(`find $M/raw -name '*.gz' -print0 | parallel -0 -j32 'zcat {} | wc -l' | sort`, "1", "2", "3", "4")
		m.prints(`ls -l $M/raw | head >/dev/null; du -sh $M/raw | cut -f1; find $M/in -type f -mtime -1 -printf '%f\n'`, "6.0K", "x.csv")
		m.prints(`diff -r srv $M/restore/srv; zcat $M/bk/db.gz | tail -1; cat $M/run.log`, "100000", "ran", "ran")
		m.prints(`find $M/in -type f -mtime +30 -delete; ls -A $M/in`, "x.csv")

		m.run(`rsync -a --delete srv/ $M/backup/; if ((EUID)); then mountfs unmount $M; else umount $M; fi`)
		m.holds(m.store, "backup", "srv")
	})
}
