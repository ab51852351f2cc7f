/** What a task's script has given to `xz.log`. */
import React, { useRef } from 'react';
import { tasks } from '../api/tasks';
import { formatNumber, trans } from '../text';
import { Chart, type Line } from '../ui/Chart';
import { Hint, Loaded } from '../ui/parts';
import { usePolled } from '../ui/view';

const MOST_RANKS = 8;
const format = (value: number) =>
  formatNumber(value, { maximumFractionDigits: undefined, maximumSignificantDigits: 4 });

/** By name, rank and step. A step that was done again has its later value. */
type Values = Map<string, Map<number, Map<number, number>>>;

function entry<K, V>(map: Map<K, V>, key: K, empty: V): V {
  return map.get(key) ?? (map.set(key, empty), empty);
}

function toLines(ranks: Map<number, Map<number, number>>): Line[] {
  const ordered = <V,>(map: Map<number, V>) => [...map].sort(([a], [b]) => a - b);
  return ordered(ranks)
    .slice(0, MOST_RANKS)
    .map(([rank, steps]) => {
      const points = ordered(steps);
      const label = trans.__('Rank %1', rank);
      return { label, xs: points.map(([x]) => x), ys: points.map(([, y]) => y) };
    });
}

export function Curves({ name }: { name: string }) {
  const read = useRef({ cursor: '', values: new Map() as Values }).current;
  const curves = usePolled(async () => {
    for (let more = true; more;) {
      const page = await tasks.metrics(name, read.cursor);
      for (const { rank, step, values } of page.points) {
        for (const [key, value] of Object.entries(values).filter(([, y]) => Number.isFinite(y))) {
          const ranks = entry(read.values, key, new Map<number, Map<number, number>>());
          entry(ranks, rank, new Map<number, number>()).set(step, value);
        }
      }
      ({ cursor: read.cursor, more } = page);
    }
    return [...read.values].map(([title, ranks]) => ({ title, lines: toLines(ranks) }));
  });
  return (
    <Loaded from={curves}>
      {found =>
        found.length ? (
          <div className="jp-xz-charts">
            {found.map(curve => (
              <Chart key={curve.title} {...curve} format={format} counts={trans.__('Step')} />
            ))}
          </div>
        ) : (
          <Hint>{trans.__('Numbers that the script gives to xz.log appear here.')}</Hint>
        )
      }
    </Loaded>
  );
}
