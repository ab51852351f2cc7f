/** A line chart. Its library loads when the first one is shown. */
import React, { useEffect, useRef, useState } from 'react';
import type uPlot from 'uplot';

export interface Line {
  label: string;
  xs: number[];
  ys: number[];
}

interface Props {
  title: string;
  lines: Line[];
  format: (value: number) => string;
  /** What x counts. With none, it is a Unix time and y starts from 0. */
  counts?: string;
  /** Its ticks are powers of two. */
  bytes?: boolean;
}

const HEIGHT = 170;
const POWERS = Array.from({ length: 50 }, (_, power) => 2 ** power);
// Each can be told from the others, on a light and on a dark ground.
const COLORS = [
  '#1f88d6',
  '#e8710a',
  '#2ca05a',
  '#d6409f',
  '#8e6cd9',
  '#b08d00',
  '#12a5b0',
  '#d64545',
];

function options({ lines, format, counts, bytes }: Props, node: HTMLElement): uPlot.Options {
  const themed = (name: string) => () => getComputedStyle(node).getPropertyValue(name);
  const faint = { stroke: themed('--jp-border-color3'), width: 1 };
  const axis = { stroke: themed('--jp-ui-font-color2'), grid: faint, ticks: faint };
  return {
    width: node.clientWidth,
    height: HEIGHT,
    scales: {
      x: { time: !counts },
      y: counts ? {} : { range: (_, __, most) => [0, most * 1.1 || 1] },
    },
    axes: [
      axis,
      {
        ...axis,
        size: 84,
        ...(bytes && { incrs: POWERS }),
        values: (_, ticks) => ticks.map(format),
      },
    ],
    series: [
      { label: counts },
      ...lines.map(({ label }, index): uPlot.Series => ({
        label,
        stroke: COLORS[index % COLORS.length],
        width: 1.5,
        value: (_, value: number | null) => (value === null ? '' : format(value)),
      })),
    ],
  };
}

export function Chart(props: Props) {
  const { title, lines, format } = props;
  const node = useRef<HTMLDivElement>(null);
  const latest = useRef(props);
  latest.current = props;
  const [made, setMade] = useState<{ plot: uPlot; join: typeof uPlot.join; labels: string }>();
  const labels = JSON.stringify(lines.map(line => line.label));

  useEffect(() => {
    let plot: uPlot | undefined;
    let wanted = true;
    const resized = new ResizeObserver(([entry]) => {
      plot?.setSize({ width: entry?.contentRect.width ?? 0, height: HEIGHT });
    });
    void import('uplot').then(({ default: Plot }) => {
      if (wanted && node.current) {
        const empty: uPlot.AlignedData = [[], ...latest.current.lines.map(() => [])];
        plot = new Plot(options(latest.current, node.current), empty, node.current);
        resized.observe(node.current);
        setMade({ plot, join: (...given) => Plot.join(...given), labels });
      }
    });
    return () => {
      wanted = false;
      resized.disconnect();
      plot?.destroy();
    };
  }, [labels]);

  useEffect(() => {
    if (made?.labels === labels) {
      made.plot.setData(made.join(lines.map(({ xs, ys }) => [xs, ys])));
    }
  }, [made, labels, lines]);

  const last = lines.length === 1 ? lines[0]?.ys.at(-1) : undefined;
  return (
    <figure className="jp-xz-chart" aria-label={title}>
      <figcaption>
        {title} <span className="jp-xz-hint">{last !== undefined && format(last)}</span>
      </figcaption>
      <div ref={node} />
    </figure>
  );
}
