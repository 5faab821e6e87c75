package main

// A place is where files are kept.
type place string

const (
	onDisk place = "disk"
	onS3   place = "s3"
	onHDFS place = "hdfs"
)

// A row is one job to time. Its scripts are bash. They find the place `from` at $SRC, and `to` at $DST.
type row struct {
	name, title string
	from, to    place // to is empty if the row changes nothing
	given       shape
	// prepare changes the given files, in the current directory, before they are put in their place.
	prepare string
	// script is what the mounts run. It runs on plain directories first, and what it prints and leaves there is the
	// right result. Without it, the right result is a copy of the given files.
	script string
	// before runs off the clock. The mount is then replaced by a fresh one.
	before string
	// direct has the command of each tool that needs no mount. It finds URLs in $SRC and $DST.
	direct   map[string]string
	rerun    bool // the direct command is run twice, and timed the second time
	flush    bool // the time includes a flush of the local disk
	optional bool // run only if named
	patience int  // multiplies the group's
}

// A group is a table of rows.
type group struct {
	name, title string
	tools       []string // mountfs comes first
	patience    int      // multiplies the time limit
	rows        []row
}

const (
	copyTree = `cp -r "$SRC/data" "$DST/"`
	syncTree = `rsync -a "$SRC/data" "$DST/"`
	// sizesAndNames reduces a long listing to what every tool must agree on.
	sizesAndNames = `awk '/^-/ { sub(".*/", "", $NF); print $5, $NF }' | sort | cksum`
	listLong      = `ls -lR "$SRC/data" | ` + sizesAndNames

	// tar exits with 1 if the time of a directory changes under it, which does no harm.
	readTree     = `{ tar -C "$SRC" --sort=name -c data || [ $? = 1 ]; } | tar -xO | cksum`
	readShuffled = `cd "$SRC" && python3 -c '
import glob, os, random, zlib
names = sorted(glob.glob("data/*"))
random.Random(os.environ["SEED"]).shuffle(names)
print([zlib.crc32(open(name, "rb").read()) for name in names])'`
	readRandom = `python3 -c '
import os, random, zlib
f, r = os.open(os.environ["SRC"] + "/data/blob0", os.O_RDONLY), random.Random(os.environ["SEED"])
pages = os.fstat(f).st_size // 4096
print([zlib.crc32(os.pread(f, 4096, 4096 * r.randrange(pages))) for _ in range(100)])'`

	// makeParquet turns the noise of each file into 32 columns of numbers, in 4 row groups.
	makeParquet = `python3 -c '
import glob, os, pyarrow as pa, pyarrow.parquet as pq
for name in glob.glob("data/*"):
    noise = pa.py_buffer(open(name, "rb").read())
    n = noise.size // 4 // 32
    table = pa.table({f"c{i}": pa.Array.from_buffers(pa.int32(), n, [None, noise[4 * n * i:]]) for i in range(32)})
    pq.write_table(table, name + ".parquet", row_group_size=n // 4 + 1, use_dictionary=False)
    os.remove(name)'`
	queryArrow = `cd "$SRC" && python3 -c '
import pyarrow.compute as pc, pyarrow.parquet as pq
print([pc.sum(column).as_py() for column in pq.read_table("data", columns=["c3", "c20"])])'`
	queryDuckDB = `cd "$SRC" && python3 -c '
import duckdb
duckdb.execute("set enable_progress_bar = false")
print(duckdb.read_parquet("data/*.parquet").aggregate("sum(c3), sum(c20)").fetchall())'`

	makeRepository = `cd data && git init -q && git add . && git -c user.name=b -c user.email=b@example.com commit -qm files &&
		git repack -adq && echo edit >>"$(git ls-files | sed -n 1p)" && echo new >untracked`
	gitStatus = `git -C "$SRC/data" -c core.fileMode=false -c safe.directory='*' --no-optional-locks status --porcelain`
)

var (
	bigFile    = blobs(1, gib)
	smallTree  = files(1000, 16*kib, nested(50))
	ownTree    = files(500, 16*kib, nested(50))
	manyFiles  = files(20_000, 4*kib, nested(100))
	mountTools = []string{"mountfs", "geesefs", "goofys", "mount-s3", "rclone", "s3fs"}
)

var groups = []group{
	{name: "s3", title: "Mounts of S3", tools: mountTools, patience: 1, rows: []row{
		{name: "big-read", title: "read 1 GiB", from: onS3, given: bigFile, script: `cksum <"$SRC/data/blob0"`},
		{name: "big-write", title: "write 1 GiB", from: onDisk, to: onS3, given: bigFile, script: copyTree},
		{name: "tree-read", title: "tar of 1,000 small files", from: onS3, given: smallTree, script: readTree},
		{name: "tree-copy", title: "cp -r of 1,000 small files", from: onDisk, to: onS3, given: smallTree, script: copyTree},
		{name: "rsync", title: "rsync -a of 1,000 small files", from: onDisk, to: onS3, given: smallTree, script: syncTree},
		{name: "list", title: "ls -l of 20,000 files", from: onS3, given: files(20_000, 50, flat), script: listLong},
		{name: "find", title: "find in 1,000 directories", from: onS3, given: files(10_000, 50, nested(10)), script: `cd "$SRC" && find data | sort | cksum`},
		{name: "mv", title: "mv of 1,000 small files", from: onS3, to: onS3, given: smallTree, script: `mv "$SRC/data" "$DST/moved"`},
		{name: "rm", title: "rm -r of 1,000 small files", from: onS3, to: onS3, given: smallTree, script: `rm -r "$SRC/data"`},
	}},
	{name: "shapes", title: "Mounts of S3, awkward shapes", tools: mountTools, patience: 1, rows: []row{
		{name: "small-writes", title: "write 64 MiB, 4 KiB at a time", from: onDisk, to: onS3, given: blobs(1, 64*mib), script: `dd if="$SRC/data/blob0" of="$DST/blob" bs=4k`},
		{name: "random-reads", title: "100 random reads of 4 KiB in 1 GiB", from: onS3, given: bigFile, script: readRandom},
		{name: "readers", title: "32 readers of 16 MiB each", from: onS3, given: blobs(32, 16*mib), script: `cd "$SRC" && printf '%s\n' data/* | xargs -P 32 -n 1 cksum | sort`},
		{name: "shuffled", title: "read 100 small files, shuffled", from: onS3, given: files(100, 64*kib, flat), script: readShuffled},
		{name: "pyarrow", title: "pyarrow: 2 of 32 columns in 8 files", from: onS3, given: blobs(8, 32*mib), prepare: makeParquet, script: queryArrow},
		{name: "duckdb", title: "DuckDB: 2 of 32 columns in 8 files", from: onS3, given: blobs(8, 32*mib), prepare: makeParquet, script: queryDuckDB},
		{name: "git", title: "git status of 100 files", from: onS3, given: files(100, 4*kib, nested(10)), prepare: makeRepository, script: gitStatus},
		{name: "long-prefix", title: "ls -l of 10,000 keys with one long prefix", from: onS3, given: files(10_000, 50, prefixed), script: listLong},
		{name: "timestamps", title: "ls -l of 10,000 keys that end in a time", from: onS3, given: files(10_000, 50, stamped), script: listLong},
		{name: "own-list", title: "ls -lR of 500 files that the tool wrote", from: onDisk, to: onS3, given: ownTree, before: copyTree, script: `ls -lR "$DST/data" | ` + sizesAndNames},
		{name: "own-rsync", title: "second rsync -a of 500 files", from: onDisk, to: onS3, given: ownTree, before: syncTree, script: syncTree},
	}},
	{name: "hdfs", title: "Mounts of HDFS", tools: []string{"mountfs", "rclone", "hadoop"}, patience: 3, rows: []row{
		{name: "hdfs-tree-write", title: "write 1,000 small files", from: onDisk, to: onHDFS, given: smallTree, script: copyTree, direct: hadoopPut},
		{name: "hdfs-tree-read", title: "read 1,000 small files", from: onHDFS, to: onDisk, given: smallTree, script: copyTree, direct: hadoopGet},
		{name: "hdfs-list", title: "ls -l of 100,000 files", from: onHDFS, given: files(100_000, 0, flat), script: listLong, direct: hadoopList},
		{name: "hdfs-big-write", title: "write 1 GiB", from: onDisk, to: onHDFS, given: bigFile, script: copyTree, direct: hadoopPut},
		{name: "hdfs-big-read", title: "read 1 GiB", from: onHDFS, to: onDisk, given: bigFile, script: copyTree, direct: hadoopGet},
		{name: "hdfs-to-s3", title: "cp -r of 500 small files to S3", from: onHDFS, to: onS3, given: ownTree, script: copyTree},
		{name: "s3-to-hdfs", title: "cp -r of 500 small files from S3", from: onS3, to: onHDFS, given: ownTree, script: copyTree},
	}},
	{name: "sync", title: "Bulk copies", tools: []string{"mountfs", "rclone", "s5cmd", "distcp"}, patience: 6, rows: []row{
		{name: "sync-up", title: "20,000 small files to S3", from: onDisk, to: onS3, given: manyFiles, direct: syncUp},
		{name: "sync-down", title: "20,000 small files from S3", from: onS3, to: onDisk, given: manyFiles, direct: syncDown},
		{name: "sync-rerun", title: "20,000 small files to S3, again", from: onDisk, to: onS3, given: manyFiles, direct: syncUp, rerun: true},
		{name: "sync-big-up", title: "2 GiB to S3", from: onDisk, to: onS3, given: blobs(1, 2*gib), direct: syncUp},
		{name: "sync-big-down", title: "2 GiB from S3", from: onS3, to: onDisk, given: blobs(1, 2*gib), direct: syncDown},
		{name: "sync-big-flushed", title: "2 GiB from S3, until the disk has it", from: onS3, to: onDisk, given: blobs(1, 2*gib), direct: syncDown, flush: true},
		{name: "sync-hdfs", title: "1,000 small files from HDFS to S3", from: onHDFS, to: onS3, given: smallTree, direct: map[string]string{"mountfs": mountfsSync, "distcp": distcp}},
		{
			name: "sync-million", title: "a million files to S3, again", from: onDisk, to: onS3, given: files(1_000_000, 8, nested(1000)),
			direct: map[string]string{"mountfs": mountfsSync}, rerun: true, optional: true, patience: 30,
		},
	}},
}
