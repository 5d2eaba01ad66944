// Reads the JSON that item_data.py wrote, whose format is described there.
// A suite, an id, a metric, a label or a text is held as its position in `texts` until it is shown.
const data = JSON.parse(byId("data").textContent);
const { kinds, texts } = data;

// The kinds of an item or a finding are the bits of one number.
const bitOf = (kind) => 1 << kinds.indexOf(kind);

// Names a pair of texts, such as a suite and a metric, in a way that a Set can hold.
const pairKey = (first, second) => `${first},${second}`;

function partsOf(positions) {
  const parts = [];
  for (let at = 0; at < positions.length; at += 2) {
    parts.push({ label: texts[positions[at]], text: texts[positions[at + 1]] });
  }
  return parts;
}

const readReply = ([parts, cutOff]) => ({ parts, cutOff });
const readFinding = ([metric, bits, score, baselineScore]) => ({ metric, bits, score, baselineScore });

// An item here is one trial's reply, beside one baseline's.
function readItem(row, [findings, baselineReply]) {
  const [suite, id, trial, groups, bits, question, reply] = data.rows[row];
  const name = `${texts[suite]}::${texts[id]}`;
  return {
    row,
    suite,
    id,
    name,
    title: trial === null ? name : `${name} trial ${trial}`,
    category: groups[1],
    groups,
    bits,
    question,
    findings: findings.map(readFinding),
    reply: readReply(reply),
    baselineReply: baselineReply && readReply(baselineReply),
  };
}

// cause_data.py describes these.
function readCauses({ poolMetrics, topics, ...others }) {
  return {
    ...others,
    poolMetrics: poolMetrics.map((metrics) => new Set(metrics.map((pair) => JSON.stringify(pair)))),
    topics: new Map(topics.map(([field, name, rows]) => [field.toWellFormed(), { name, rows: new Set(rows) }])),
  };
}

function readComparison(position) {
  const { baseline, opensOn, advisory, pools, causes, rows } = data.comparisons[position];
  const items = rows.map((comparedRow, row) => readItem(row, comparedRow));
  return {
    position,
    baseline, // Its name. Null unless the run has several.
    opensOn,
    advisory: new Set(advisory.map(([suite, metric]) => pairKey(suite, metric))),
    pools: pools.map(({ lost, won }) => ({ lost: new Set(lost), won: new Set(won) })),
    causes: causes && readCauses(causes),
    items,
    hasCategories: items.some((item) => item.category !== items[0].category),
  };
}

// The run beside the baseline at this position. Each is read when it is first chosen.
const comparisonsRead = [];
function comparisonAt(position) {
  comparisonsRead[position] ??= readComparison(position);
  return comparisonsRead[position];
}
