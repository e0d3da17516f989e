<?xml version="1.0" encoding="UTF-8"?>
<!-- Names the jars of one Cassandra release. cassandra.sh sets cassandra.version. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>cql-throttle</groupId>
  <artifactId>cassandra-jars</artifactId>
  <version>0</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>org.apache.cassandra</groupId>
      <artifactId>cassandra-all</artifactId>
      <version>${cassandra.version}</version>
    </dependency>
  </dependencies>
  <profiles>
    <!-- 3.11 does not start without Thrift, and does not list it. -->
    <profile>
      <id>thrift</id>
      <activation>
        <property>
          <name>cassandra.version</name>
          <value>3.11.19</value>
        </property>
      </activation>
      <dependencies>
        <dependency>
          <groupId>org.apache.cassandra</groupId>
          <artifactId>cassandra-thrift</artifactId>
          <version>${cassandra.version}</version>
        </dependency>
      </dependencies>
    </profile>
  </profiles>
</project>
