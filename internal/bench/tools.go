package main

import (
	"cmp"
	"os/exec"
)

// A tool is mountfs on its defaults, or a peer with its speed flags raised.
type tool struct {
	title   string
	program string // if not its name
	// s3 and hdfs mount that store at $M, in the foreground, with the empty folder $CACHE.
	s3, hdfs string
	// both mounts them at $M/s3 and $M/hdfs. A tool without it runs two daemons.
	both string
	// startUp is a command whose time is taken off the tool's.
	startUp string
}

const (
	mountfsMount = `mountfs mount --foreground --cache-dir "$CACHE/cache" --state-dir "$CACHE/state" `
	rcloneMount  = `rclone mount --config /dev/null --cache-dir "$CACHE" --vfs-cache-mode full --vfs-write-back 200ms --vfs-fast-fingerprint` +
		` --transfers 64 --checkers 64 --ignore-checksum `
	rcloneS3 = ` --s3-provider Other --s3-env-auth --s3-endpoint "$ENDPOINT" --s3-list-version 2 --s3-no-check-bucket --s3-no-head` +
		` --s3-disable-checksum --s3-chunk-size 16M --s3-upload-concurrency 16 --use-server-modtime`
)

var tools = map[string]tool{
	"mountfs": {
		title: "mountfs",
		s3:    mountfsMount + `--endpoint "$ENDPOINT" s3://bench "$M"`,
		hdfs:  mountfsMount + `"hdfs://$NAMENODE$HDFS_DIR" "$M"`,
		both:  mountfsMount + `--endpoint "$ENDPOINT" s3=s3://bench hdfs="hdfs://$NAMENODE$HDFS_DIR" "$M"`,
	},
	"geesefs": {
		title: "GeeseFS",
		s3: `geesefs -f --endpoint "$ENDPOINT" --no-checksum --memory-limit 4000 --entry-limit 1000000 --read-ahead-large 409600` +
			` --max-flushers 128 --max-parallel-parts 32 --max-parallel-copy 64 bench "$M"`,
	},
	"goofys": {title: "goofys", s3: `goofys -f --endpoint "$ENDPOINT" --region us-east-1 bench "$M"`},
	"mount-s3": {
		title: "Mountpoint",
		s3: `mount-s3 -f --endpoint-url "$ENDPOINT" --region us-east-1 --force-path-style --allow-delete --allow-overwrite` +
			` --metadata-ttl 60 --maximum-throughput-gbps 25 --max-threads 64 bench "$M"`,
	},
	"rclone": {
		title: "rclone",
		s3:    rcloneMount + `:s3:bench "$M" --vfs-read-chunk-size 4M --vfs-read-chunk-streams 16` + rcloneS3,
		hdfs:  rcloneMount + `":hdfs:$HDFS_DIR" "$M" --hdfs-namenode "$NAMENODE" --hdfs-username "$(id -un)"`,
	},
	"s3fs": {
		title: "s3fs",
		s3: `s3fs bench "$M" -f -o url="$ENDPOINT",use_path_request_style,compat_dir,use_cache="$CACHE"` +
			` -o streamupload,multipart_size=16,max_thread_count=64,max_stat_cache_size=1000000`,
	},
	"s5cmd":  {title: "s5cmd"},
	"hadoop": {title: "hadoop fs", startUp: `hadoop fs -test -d "hdfs://$NAMENODE/"`},
	"distcp": {title: "distcp", program: "hadoop"},
}

const (
	mountfsSync = `mountfs sync --cache-dir "$CACHE" --endpoint "$ENDPOINT" "$SRC/data" "$DST/data"`
	rcloneSync  = `rclone sync "${SRC/#s3:\/\//:s3:}/data" "${DST/#s3:\/\//:s3:}/data" --config /dev/null --transfers 256 --checkers 64` +
		` --fast-list --update --ignore-checksum --multi-thread-streams 16` + rcloneS3
	s5cmdSync = `s5cmd --endpoint-url "$ENDPOINT" --log error --numworkers 256 sync --concurrency 16 --part-size 16 `
	distcp    = `HADOOP_CLASSPATH=$MOUNTFS_TEST_S3A_CLASSPATH hadoop distcp -Dfs.s3a.endpoint="$ENDPOINT" -Dfs.s3a.endpoint.region=us-east-1` +
		` -Dfs.s3a.path.style.access=true -Dfs.s3a.aws.credentials.provider=software.amazon.awssdk.auth.credentials.EnvironmentVariableCredentialsProvider` +
		` -Dfs.s3a.fast.upload.buffer=array -Dmapreduce.local.map.tasks.maximum=20 -m 20 -numListstatusThreads 20 -direct "$SRC/data" s3a://bench/data`
)

var (
	hadoopPut  = map[string]string{"hadoop": `hadoop fs -put -d -t 16 "$SRC/data" "$DST/"`}
	hadoopGet  = map[string]string{"hadoop": `hadoop fs -get -t 16 "$SRC/data" "$DST/"`}
	hadoopList = map[string]string{"hadoop": `exec hadoop fs -ls "$SRC/data" > >(` + sizesAndNames + `)`}
	syncUp     = map[string]string{"mountfs": mountfsSync, "rclone": rcloneSync, "s5cmd": s5cmdSync + `"$SRC/data/" "$DST/data/"`}
	syncDown   = map[string]string{
		"mountfs": mountfsSync, "rclone": rcloneSync + ` --s3-no-head-object`, "s5cmd": s5cmdSync + `"$SRC/data/*" "$DST/data/"`,
	}
)

func installed(name string) bool {
	_, err := exec.LookPath(cmp.Or(tools[name].program, name))
	return err == nil
}

// takes reports whether the row has a way to run the tool.
func (r row) takes(name string) bool {
	return r.direct[name] != "" || r.script != "" && tools[name].s3 != ""
}
