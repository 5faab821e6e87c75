import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FSDataOutputStream;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.FsShell;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.hdfs.HdfsConfiguration;
import org.apache.hadoop.hdfs.MiniDFSCluster;
import org.apache.hadoop.hdfs.MiniDFSNNTopology;
import org.apache.hadoop.hdfs.server.datanode.DataNode;
import org.apache.hadoop.hdfs.server.datanode.DataNodeTestUtils;
import org.apache.hadoop.hdfs.tools.CryptoAdmin;
import org.apache.hadoop.hdfs.tools.DFSAdmin;
import org.apache.hadoop.hdfs.tools.ECAdmin;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.util.Tool;
import org.apache.hadoop.util.ToolRunner;

// Nameservice "pair": two NameNodes, of which the second is active, and three DataNodes, all in the folder args[0].
// The other arguments are KEY=VALUE settings. It leaves the clients' configuration in args[0]/hdfs-site.xml, and
// then obeys commands on its input, one a line with tabs between the words. It answers each with "done: STATUS".

Configuration client = new Configuration(false);
MiniDFSCluster cluster;
MiniDFSCluster.DataNodeProperties stopped;
FSDataOutputStream open;
int active = 1;

void main(String[] args) throws Exception {
  for (int i = 1; i < args.length; i++) {
    client.set(args[i].split("=", 2)[0], args[i].split("=", 2)[1]);
  }
  client.set("dfs.client.failover.proxy.provider.pair", "org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider");
  Configuration server = withDefaults();
  server.set("dfs.heartbeat.interval", "1");
  server.set("dfs.blocksize", "4m");
  server.set("dfs.namenode.safemode.extension", "0");
  server.set("dfs.namenode.redundancy.considerLoad", "false");
  server.set("dfs.ha.tail-edits.period", "1");
  UserGroupInformation.setConfiguration(server);
  MiniDFSNNTopology.NSConf pair = new MiniDFSNNTopology.NSConf("pair")
      .addNN(new MiniDFSNNTopology.NNConf("nn0")).addNN(new MiniDFSNNTopology.NNConf("nn1"));
  cluster = new MiniDFSCluster.Builder(server, new File(args[0], "data"))
      .nnTopology(new MiniDFSNNTopology().addNameservice(pair)).numDataNodes(3).build();
  cluster.transitionToActive(active);
  cluster.waitActive();

  client.set("fs.defaultFS", "hdfs://pair");
  client.set("dfs.nameservices", "pair");
  client.set("dfs.ha.namenodes.pair", "nn0,nn1");
  for (int i = 0; i < 2; i++) {
    client.set("dfs.namenode.rpc-address.pair.nn" + i, "localhost:" + cluster.getNameNodePort(i));
    client.set("dfs.namenode.http-address.pair.nn" + i, "localhost:" + cluster.getNameNode(i).getHttpAddress().getPort());
  }
  try (OutputStream out = Files.newOutputStream(new File(args[0], "hdfs-site.xml").toPath())) {
    client.writeXml(out);
  }

  IO.println("done: 0");
  for (String line; (line = IO.readln()) != null; ) {
    String[] words = line.split("\t");
    IO.println("done: " + obey(words[0], Arrays.copyOfRange(words, 1, words.length)));
  }
  Runtime.getRuntime().halt(0);
}

Configuration withDefaults() {
  Configuration conf = new HdfsConfiguration();
  client.forEach(property -> conf.set(property.getKey(), property.getValue()));
  return conf;
}

int run(Tool tool, String[] args) throws Exception {
  Configuration conf = withDefaults();
  conf.set("dfs.blocksize", "4m");
  return ToolRunner.run(conf, tool, args);
}

int obey(String command, String[] args) throws Exception {
  switch (command) {
    case "fs": return run(new FsShell(), args);
    case "ec": return run(new ECAdmin(withDefaults()), args);
    case "crypto": return run(new CryptoAdmin(withDefaults()), args);
    case "dfsadmin": return run(new DFSAdmin(), args);
    case "stop-namenode": cluster.shutdownNameNode(active); break;
    case "start-namenode": cluster.restartNameNode(active, false); break;
    case "switch": active = 1 - active; break;
    case "activate": cluster.transitionToActive(active); break;
    case "stand-by": cluster.transitionToStandby(active); break;
    case "stop-datanode": stopped = cluster.stopDataNode(0); break;
    case "start-datanode": cluster.restartDataNode(stopped, true); cluster.waitActive(); break;
    case "hold-reports": cluster.getDataNodes().forEach(DataNodeTestUtils::pauseIBR); break;
    case "send-reports":
      for (DataNode node : cluster.getDataNodes()) {
        DataNodeTestUtils.resumeIBR(node);
        DataNodeTestUtils.triggerHeartbeat(node);
      }
      break;
    case "create": open = FileSystem.get(withDefaults()).create(new Path(args[0]), true, 4096, (short) 3, 4 << 20); break;
    case "flush": open.write(Files.readAllBytes(new File(args[0]).toPath())); open.hflush(); break;
    case "close": open.close(); break;
    default: throw new IllegalArgumentException(command);
  }
  return 0;
}
