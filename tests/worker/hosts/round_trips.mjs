// Changes random graphs of objects, and checks that a second copy of each can be made the same.
import assert from "node:assert/strict";
import { Decoder, Encoder, LoadedObjects } from "../../../worker/acpq_worker/hosts/node/encoding.mjs";

class Own {}
const ENVIRONMENT = { secrets: [], values: new Set() };
const LEAVES = [0, 1.5, -Infinity, NaN, 7n, "", "é\ud83d", true, null, undefined];
const MAKERS = [Object, Array, Map, Set, Own, function () { return Object.create(null); }];

function graph(seed) {
  const below = (n) => (seed = (seed * 48271) % 2147483647) % n;
  const pick = (all) => all[below(all.length)];
  const objects = [[], {}];
  const change = () => {
    const target = pick(objects);
    const fresh = () => objects[objects.push(new (pick(MAKERS))()) - 1];
    const value = pick([fresh, fresh, () => pick(objects), () => pick(LEAVES), () => new Date(5)])();
    const key = pick(["a", "b", "0", "a.0"]);
    if (Array.isArray(target)) below(3) ? target.push(value) : target.shift();
    else if (target instanceof Map) below(4) ? target.set(pick([key, value]), value) : target.clear();
    else if (target instanceof Set) below(4) ? target.add(value) : target.clear();
    else below(4) ? (target[key] = value) : delete target[key];
  };
  for (let n = 0; n < 25; n++) change();
  const roots = objects.slice(0, 2);
  const loaded = new LoadedObjects((subject) => subject === Own, new Set());
  const encode = () => {
    const encoder = new Encoder(loaded, ENVIRONMENT);
    encoder.variable("Own", Own);
    return JSON.stringify(roots.map((root, n) => encoder.variable(`v${n}`, root).value));
  };
  encode();
  loaded.isLoading = false;
  return { roots, loaded, change, encode };
}

for (let seed = 1; seed <= Number(process.argv[2]); seed++) {
  const [first, second] = [graph(seed), graph(seed)];
  for (let n = 0; n < 40; n++) first.change();
  const decoder = new Decoder(second.loaded);
  const saved = first.encode();
  JSON.parse(saved).forEach((root, n) => assert.equal(decoder.decode(root), second.roots[n]));
  assert.deepEqual(second.roots, first.roots, `seed ${seed}`);
  assert.equal(second.encode(), saved, `seed ${seed}`);
}
