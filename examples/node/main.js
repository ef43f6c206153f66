// Writes samples and events, and prints the finding that they cause. Apply askew.yml first.
"use strict";

const { randomUUID } = require("node:crypto");
const fs = require("node:fs");
const path = require("node:path");
const { promisify } = require("node:util");
const grpc = require("@grpc/grpc-js");
const protoLoader = require("@grpc/proto-loader");

const contracts = protoLoader.loadSync(["askew/v1/ingest.proto", "askew/v1/detector.proto"], {
  includeDirs: [path.join(__dirname, "../../protos")],
  // Nanoseconds do not fit in a JavaScript number.
  longs: String,
  enums: String,
  defaults: true,
});
const { IngestService, DetectorService } = grpc.loadPackageDefinition(contracts).askew.v1;

// UNAVAILABLE means wait and resend, which gRPC can do by itself.
const retryPolicy = {
  maxAttempts: 5,
  initialBackoff: "0.2s",
  maxBackoff: "2s",
  backoffMultiplier: 2,
  retryableStatusCodes: ["UNAVAILABLE"],
};

// The same settings as Askew's own clients take: see docs/security.md.
const { env } = process;
const read = (file) => (file ? fs.readFileSync(file) : null);
const token = String(env.ASKEW_TOKEN || read(env.ASKEW_TOKEN_FILE) || "").trim();
const usesTls = env.ASKEW_TLS === "on" || env.ASKEW_TLS_CA_FILE || env.ASKEW_TLS_CERT_FILE || env.ASKEW_TLS_NAME;

function credentials(address) {
  if (usesTls) {
    return grpc.credentials.createSsl(...["CA", "KEY", "CERT"].map((part) => read(env[`ASKEW_TLS_${part}_FILE`])));
  }
  if (token && env.ASKEW_TLS !== "off" && !/^(localhost|127(\.\d+){3}|\[::1\]):\d+$/.test(address)) {
    throw new Error(`The token would go to ${address} in the clear. Set ASKEW_TLS_CA_FILE, or ASKEW_TLS=off.`);
  }
  return grpc.credentials.createInsecure();
}

// The services are on ports in a row: ingest, modeler, detector, alerter.
function connect(Service, position) {
  const address = (env.ASKEW_ADDRESS || "127.0.0.1:7700").replace(/\d+$/, (port) => Number(port) + position);
  return new Service(address, credentials(address), {
    "grpc.service_config": JSON.stringify({ methodConfig: [{ name: [{}], retryPolicy }] }),
    "grpc.enable_http_proxy": 0,
    ...(env.ASKEW_TLS_NAME && { "grpc.ssl_target_name_override": env.ASKEW_TLS_NAME }),
  });
}

function callOptions() {
  const metadata = new grpc.Metadata();
  if (token) metadata.set("authorization", `Bearer ${token}`);
  return [metadata, { deadline: Date.now() + 60_000 }];
}

const nanoseconds = (milliseconds) => String(BigInt(milliseconds) * 1_000_000n);
const timestamp = (milliseconds) => ({ seconds: Math.floor(milliseconds / 1000), nanos: (milliseconds % 1000) * 1e6 });

async function write(ingest, method, request) {
  const reply = await promisify(ingest[method]).call(ingest, request, ...callOptions());
  console.log(`${method}: ${reply.stored} stored, ${reply.repeated} repeated`);
  // A refused row does not fail the call, and sending it again will not help.
  for (const refusal of reply.refusals) console.error(`Refused rows ${refusal.rows}: ${refusal.message}`);
  return reply;
}

async function writeSamples(ingest) {
  const now = Date.now();
  // The first write spells its series out, and calls them -1, -2 and so on.
  const { handles, storeId } = await write(ingest, "WriteSamples", {
    newSeries: ["mail", "video"].map((queue) => ({ metric: "queue_depth", labels: { queue } })),
    samples: { series: [-1, -2], timesUnixNano: [now - 1, now - 1].map(nanoseconds), values: [17, 4] },
  });
  // Later ones use the handles that it returned. After an OUT_OF_RANGE, spell the series out again.
  await write(ingest, "WriteSamples", {
    storeId,
    samples: { series: handles, timesUnixNano: [now, now].map(nanoseconds), values: [19, 3.5] },
  });
}

async function writeEvents(ingest) {
  const actions = ["fail", "fail", "fail", "ok"];
  const now = Date.now();
  await write(ingest, "WriteEvents", {
    stream: "logins",
    // With an id, a request that is sent again counts once.
    requestId: randomUUID(),
    events: {
      timesUnixNano: actions.map((_, row) => nanoseconds(now + row)),
      fields: [
        { name: "user", texts: actions.map(() => "u7") },
        { name: "action", texts: actions },
      ],
    },
    // Otherwise the rule would wait out its `lateness`, in case older events are on their way.
    completeUntil: timestamp(now + actions.length),
  });
}

async function main() {
  const ingest = connect(IngestService, 0);
  const detector = connect(DetectorService, 2);
  const watch = detector.WatchFindings({ monitor: "takeover" }, ...callOptions());
  try {
    const replies = watch[Symbol.asyncIterator]();
    // The first reply comes at once. No finding made after it is missed.
    await replies.next();
    await writeSamples(ingest);
    await writeEvents(ingest);
    const [finding] = (await replies.next()).value.findings;
    console.log(`${finding.kind} ${finding.id}: ${finding.summary}`);
  } finally {
    watch.cancel();
    ingest.close();
    detector.close();
  }
}

main().catch((error) => {
  console.error(error.message);
  process.exitCode = 1;
});
