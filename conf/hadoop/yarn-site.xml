<?xml version="1.0" encoding="UTF-8"?>
<!--
  The cluster of conf/treadle.yaml, in Hadoop's format. Start it in the same way, with
  TREADLE_CONF or HADOOP_CONF_DIR naming this folder. docs/reference/settings.md lists every setting.
-->
<configuration>
  <!-- Settings that these files leave out take Treadle's defaults. Remove this to get Hadoop's. -->
  <property>
    <name>treadle.defaults</name>
    <value>treadle</value>
  </property>

  <!-- An address that other machines can reach needs a cluster secret too. See docs/operators/security.md. -->
  <property>
    <name>yarn.resourcemanager.address</name>
    <value>127.0.0.1:8032</value>
  </property>
  <!-- One port serves every protocol. Hadoop's own AMs and NMs have to be told so. -->
  <property>
    <name>yarn.resourcemanager.scheduler.address</name>
    <value>${yarn.resourcemanager.address}</value>
  </property>
  <property>
    <name>yarn.resourcemanager.resource-tracker.address</name>
    <value>${yarn.resourcemanager.address}</value>
  </property>

  <!-- What each node offers. Without these it offers all of its machine. -->
  <property>
    <name>yarn.nodemanager.resource.memory-mb</name>
    <value>4096</value>
  </property>
  <property>
    <name>yarn.nodemanager.resource.cpu-vcores</name>
    <value>4</value>
  </property>
</configuration>
