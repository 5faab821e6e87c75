import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hdfs.HdfsConfiguration;
import org.apache.hadoop.hdfs.server.datanode.DataNode;
import org.apache.hadoop.hdfs.server.namenode.NameNode;
import org.apache.hadoop.metrics2.lib.DefaultMetricsSystem;

// A NameNode and a DataNode in one JVM, on free loopback ports, with their data in the folder args[0]. Once they
// take writes, it leaves the clients' configuration in HADOOP_CONF_DIR and the NameNode's address in args[0]/address.
void main(String[] args) throws Exception {
  Path dir = Path.of(args[0]);
  Configuration client = new Configuration(false);
  client.set("fs.defaultFS", "hdfs://127.0.0.1:0");
  client.set("hadoop.tmp.dir", dir.toString());
  client.set("dfs.replication", "1");
  // Small enough for tests to cross blocks, and for many open files to fit a small disk.
  client.set("dfs.blocksize", "32m");
  client.set("mapreduce.jobtracker.staging.root.dir", dir + "/staging");
  client.set("mapreduce.client.completion.pollinterval", "100");

  Configuration server = new HdfsConfiguration();
  client.forEach(property -> server.set(property.getKey(), property.getValue()));
  for (String key : new String[] {"namenode.http-address", "datanode.address", "datanode.http.address", "datanode.ipc.address"}) {
    server.set("dfs." + key, "127.0.0.1:0");
  }
  server.set("dfs.datanode.hostname", "127.0.0.1");
  server.set("dfs.heartbeat.interval", "1");
  server.set("dfs.namenode.fs-limits.min-block-size", "512");
  server.set("fs.trash.interval", "60");

  DefaultMetricsSystem.setMiniClusterMode(true);
  NameNode.format(server);
  NameNode nameNode = new NameNode(server);
  String address = "127.0.0.1:" + nameNode.getNameNodeAddress().getPort();
  server.set("fs.defaultFS", "hdfs://" + address);
  server.set("dfs.namenode.rpc-address", address);
  DataNode.createDataNode(null, server);
  while (nameNode.getNamesystem().getCapacityRemaining() == 0) {
    Thread.sleep(20);
  }

  client.set("fs.defaultFS", "hdfs://" + address);
  client.set("dfs.namenode.http-address", "127.0.0.1:" + nameNode.getHttpAddress().getPort());
  for (String name : new String[] {"core-site.xml", "hdfs-site.xml", "mapred-site.xml"}) {
    try (OutputStream out = Files.newOutputStream(Path.of(System.getenv("HADOOP_CONF_DIR"), name))) {
      client.writeXml(out);
    }
  }
  Files.writeString(dir.resolve("address"), address + "\n");
  nameNode.join();
}
