import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.CreateFlag;
import org.apache.hadoop.fs.FileContext;
import org.apache.hadoop.fs.FsShell;
import org.apache.hadoop.fs.Options;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.mapreduce.JobStatus;
import org.apache.hadoop.mapreduce.TaskAttemptContext;
import org.apache.hadoop.mapreduce.TaskAttemptID;
import org.apache.hadoop.mapreduce.lib.output.FileOutputCommitter;
import org.apache.hadoop.mapreduce.task.TaskAttemptContextImpl;
import org.apache.hadoop.tools.DistCp;
import org.apache.hadoop.util.ToolRunner;

// Runs Hadoop's tools in one JVM, as starting one takes seconds. Each line of input is a command, and its output ends
// with a NUL and its exit status.

int jobs; // set up so far

void main() {
  for (String line; (line = IO.readln()) != null; ) {
    String[] words = line.split(" ");
    int status = 1;
    try {
      status = run(words[0], Arrays.copyOfRange(words, 1, words.length));
    } catch (Exception e) {
      e.printStackTrace();
    }
    IO.println("\0" + status);
  }
  System.exit(0);
}

int run(String tool, String[] args) throws Exception {
  Configuration conf = new Configuration();
  switch (tool) {
    case "fs":
      return ToolRunner.run(conf, new FsShell(), args);
    case "distcp":
      return ToolRunner.run(conf, new DistCp(conf, null), args);
    case "create": // PATH WORD...
      write(conf, new Path(args[0]), String.join(" ", Arrays.copyOfRange(args, 1, args.length)));
      return 0;
    case "publish": // PATH TEXT, as Delta Lake and Spark's checkpoints do
      Path target = new Path(args[0]), temporary = new Path(target.getParent(), "." + target.getName() + ".tmp");
      FileContext context = FileContext.getFileContext(target.toUri(), conf);
      try (OutputStream out = context.create(temporary, EnumSet.of(CreateFlag.CREATE), Options.CreateOpts.createParent())) {
        out.write(args[1].getBytes());
      }
      context.rename(temporary, target);
      return 0;
    default:
      commit(conf, tool, args);
      return 0;
  }
}

/** Takes a step of a job. The arguments are ALGORITHM OUTPUT, and for a task TASK ATTEMPT FILE... */
void commit(Configuration conf, String step, String[] args) throws Exception {
  conf.set(FileOutputCommitter.FILEOUTPUTCOMMITTER_ALGORITHM_VERSION, args[0]);
  jobs += step.equals("setup-job") ? 1 : 0;
  String attempt = args.length > 2 ? args[2] + "_" + args[3] : "0_0";
  TaskAttemptContext context = new TaskAttemptContextImpl(conf, TaskAttemptID.forName("attempt_1_" + jobs + "_m_" + attempt));
  FileOutputCommitter committer = new FileOutputCommitter(new Path(args[1]), context);
  switch (step) {
    case "setup-job" -> committer.setupJob(context);
    case "commit-job" -> committer.commitJob(context);
    case "abort-job" -> committer.abortJob(context, JobStatus.State.FAILED);
    case "run-task" -> {
      for (String file : Arrays.copyOfRange(args, 4, args.length)) {
        write(conf, new Path(committer.getWorkPath(), file), file + " of attempt " + args[3]);
      }
    }
    case "commit-task" -> {
      if (committer.needsTaskCommit(context)) {
        committer.commitTask(context);
      }
    }
    default -> throw new IllegalArgumentException(step);
  }
}

void write(Configuration conf, Path path, String text) throws Exception {
  try (OutputStream out = path.getFileSystem(conf).create(path)) {
    out.write(text.getBytes());
  }
}
