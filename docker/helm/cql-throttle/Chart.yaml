apiVersion: v2
name: cql-throttle
description: A Cassandra gateway that keeps one busy application from slowing down the others, and its quota server
version: 0.1.0
appVersion: 0.1.0
