// node-postgres, which sends every parameter as untyped text, in a zone that is not the server's.
const assert = require("node:assert/strict");
const { Client } = require("pg");

async function main() {
  const client = new Client();
  await client.connect();
  const ts = new Date("2024-03-10T02:15:00.250Z");
  const find = {
    name: "find",
    text: "SELECT * FROM shop.orders WHERE ts >= $1 AND item = ANY($2) ORDER BY id LIMIT $3",
    values: [ts, ["tea", "café"], 1],
  };
  for (let run = 0; run < 2; run++) {
    const { rows } = await client.query(find);
    assert.deepEqual(rows, [{ id: "2", ts, item: "café", price: "0.10", tags: null }]);
  }

  const { rows } = await client.query(
    "SELECT count(*), $1::jsonb AS json, 'Infinity'::float8 AS far, array_agg(item ORDER BY id) AS items FROM shop.orders",
    [{ a: [1] }],
  );
  assert.deepEqual(rows, [{ count: "3", json: { a: [1] }, far: Infinity, items: ["tea", "café", "tea"] }]);

  await client.query("BEGIN");
  const added = await client.query("INSERT INTO shop.orders (id, ts) VALUES ($1, $2)", [4, ts]);
  assert.equal(added.rowCount, 1);
  await assert.rejects(client.query("SELECT nosuch"), { code: "42703" });
  await client.query("ROLLBACK");
  await client.end();
}

main();
