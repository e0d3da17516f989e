// The Node.js driver behind the protocol of ../README.md.
'use strict';

const fs = require('node:fs');
const path = require('node:path');
const readline = require('node:readline');
const timers = require('node:timers/promises');
const cassandra = require('cassandra-driver');

async function readPages(client, cql, parameters, options) {
  const answer = { values: [], pages: 0 };
  let pageState;
  do {
    const result = await client.execute(cql, parameters, { ...options, pageState });
    answer.values.push(...(result.rows ?? []).map((row) => String(row.get(0))));
    answer.pages += 1;
    pageState = result.pageState;
  } while (pageState);
  return answer;
}

async function paced(client, { cql, count, per_second: perSecond }) {
  const answer = { millis: [], failures: [] };
  const requests = [];
  const start = Date.now();
  for (let number = 0; number < count; number += 1) {
    const early = start + (number * 1000) / perSecond - Date.now();
    // Even when it is late, the loop must let the driver read its answers, or the driver runs out of stream ids.
    await (early > 0 ? timers.setTimeout(early) : timers.setImmediate());
    const end = (failure) => {
      answer.millis[number] = Date.now() - start;
      answer.failures[number] = failure;
    };
    requests.push(client.execute(cql, [String(number)], { prepare: true }).then(() => end(''), (error) => end(String(error))));
  }
  await Promise.all(requests);
  return answer;
}

async function run(client, command) {
  switch (command.op) {
    case 'query':
      return readPages(client, command.cql, [], {});
    case 'execute':
      return readPages(client, command.cql, command.values, { prepare: true, fetchSize: command.page_size });
    case 'batch':
      await client.batch(command.rows.map((params) => ({ query: command.cql, params })), { prepare: true });
      return {};
    case 'paced':
      return paced(client, command);
    case 'nodes':
      return { values: client.hosts.keys() };
    case 'columns': {
      const table = await client.metadata.getTable(command.keyspace, command.table);
      return { values: table.columns.map((column) => column.name) };
    }
    default:
      throw new Error(`unknown op ${command.op}`);
  }
}

function sslOptions(stem) {
  return {
    ca: fs.readFileSync(path.join(path.dirname(stem), 'ca.pem')),
    cert: fs.readFileSync(`${stem}.pem`),
    key: fs.readFileSync(`${stem}.key`),
    rejectUnauthorized: true,
  };
}

async function main() {
  const [host, port, username, password, localDataCenter] = process.argv.slice(2);
  const client = new cassandra.Client({
    contactPoints: [host],
    protocolOptions: { port: Number(port) },
    credentials: { username, password },
    localDataCenter,
    applicationName: process.env.CQL_APPLICATION,
    sslOptions: process.env.CQL_TLS && sslOptions(process.env.CQL_TLS),
  });
  await client.connect();
  console.log('{}');
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const answer = await run(client, JSON.parse(line)).catch((error) => ({
      error: error.code === undefined ? error.name : `${error.name} ${error.code}`,
      message: error.message,
    }));
    console.log(JSON.stringify(answer));
  }
  await client.shutdown();
}

main();
