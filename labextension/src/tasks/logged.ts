/** What a task's script has given to `xz.log`, read a piece at a time. */
import { tasks } from '../api/tasks';
import { formatNumber, trans } from '../text';
import type { Line } from '../ui/Chart';

const MOST_RANKS = 8;

export const formatValue = (value: number) =>
  formatNumber(value, { maximumFractionDigits: undefined, maximumSignificantDigits: 4 });

function entry<K, V>(map: Map<K, V>, key: K, empty: () => V): V {
  return map.get(key) ?? (map.set(key, empty()).get(key) as V);
}

const ordered = <V>(map: Map<number, V>) => [...map].sort(([a], [b]) => a - b);

export class Logged {
  /** A line for each rank, by the value's name. It is a new map only when there is news. */
  curves = new Map<string, Line[]>();
  /** By name, rank and step. A step that was done again has its later value. */
  private readonly values = new Map<string, Map<number, Map<number, number>>>();
  private readonly reached: [time: number, step: number][] = [];
  private cursor = '';
  private reading?: Promise<this>;

  constructor(readonly task: string) {}

  read(): Promise<this> {
    return (this.reading ??= this.catchUp().finally(() => (this.reading = undefined)));
  }

  /** The step that was logged last before a Unix time. */
  stepAt(time: number): number | undefined {
    return this.reached.findLast(([at]) => at <= time)?.[1];
  }

  private async catchUp(): Promise<this> {
    const from = this.cursor;
    for (let more = true; more;) {
      const page = await tasks.metrics(this.task, this.cursor);
      for (const { time, rank, step, values } of page.points) {
        this.reached.push([time, step]);
        for (const [key, value] of Object.entries(values).filter(([, y]) => Number.isFinite(y))) {
          const ranks = entry(this.values, key, () => new Map<number, Map<number, number>>());
          entry(ranks, rank, () => new Map<number, number>()).set(step, value);
        }
      }
      ({ cursor: this.cursor, more } = page);
    }
    if (from !== this.cursor) {
      this.curves = new Map([...this.values].map(([key, ranks]) => [key, toLines(ranks)]));
    }
    return this;
  }
}

function toLines(ranks: Map<number, Map<number, number>>): Line[] {
  return ordered(ranks)
    .slice(0, MOST_RANKS)
    .map(([rank, steps]) => {
      const points = ordered(steps);
      const label = trans.__('Rank %1', rank);
      return { label, xs: points.map(([x]) => x), ys: points.map(([, y]) => y) };
    });
}
