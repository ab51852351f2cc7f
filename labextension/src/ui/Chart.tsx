/** A line chart. Its library loads when the first one is shown. */
import React, { useEffect, useRef, useState } from 'react';
import type uPlot from 'uplot';
import { trans } from '../text';

export interface Line {
  label: string;
  xs: number[];
  ys: number[];
  /** Which of the colors. By default, by its place. */
  color?: number;
}

export interface Mark {
  x: number;
  kind: 'fault' | 'checkpoint';
}

interface Props {
  title: string;
  lines: Line[];
  marks?: Mark[];
  format: (value: number) => string;
  /** What x counts. With none, it is a Unix time and y starts from 0. */
  counts?: string;
  /** Its ticks are powers of two. */
  bytes?: boolean;
}

const heightOf = ({ counts }: Props) => (counts ? 300 : 200);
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

/** A dashed line for a fault, and a wedge on the axis for a checkpoint. */
function drawMarks(plot: uPlot, marks: Mark[]): void {
  const { ctx, bbox } = plot;
  const [unit, bottom] = [devicePixelRatio, bbox.top + bbox.height];
  const style = getComputedStyle(plot.root);
  ctx.save();
  ctx.strokeStyle = style.getPropertyValue('--jp-error-color1');
  ctx.fillStyle = style.getPropertyValue('--jp-success-color1');
  ctx.lineWidth = 1.5 * unit;
  ctx.setLineDash([4 * unit, 3 * unit]);
  for (const mark of marks) {
    const x = plot.valToPos(mark.x, 'x', true);
    if (x >= bbox.left - 1 && x <= bbox.left + bbox.width + 1) {
      const wedge = `M${x} ${bottom - 8 * unit}l${4 * unit} ${8 * unit}h${-8 * unit}z`;
      if (mark.kind === 'fault') {
        ctx.stroke(new Path2D(`M${x} ${bbox.top}V${bottom}`));
      } else {
        ctx.fill(new Path2D(wedge));
      }
    }
  }
  ctx.restore();
}

function options(latest: { current: Props }, node: HTMLElement): uPlot.Options {
  const { lines, format, counts, bytes } = latest.current;
  const themed = (name: string) => () => getComputedStyle(node).getPropertyValue(name);
  const faint = { stroke: themed('--jp-border-color2'), width: 0.5 };
  const axis = { stroke: themed('--jp-ui-font-color2'), grid: faint, ticks: faint };
  return {
    width: node.clientWidth,
    height: heightOf(latest.current),
    scales: {
      x: { time: !counts },
      y: counts ? {} : { range: (_, __, most) => [0, most * 1.1 || 1] },
    },
    axes: [
      { ...axis, size: counts ? 30 : 44 },
      {
        ...axis,
        size: counts ? 60 : 84,
        ...(bytes && { incrs: POWERS }),
        values: (_, ticks) => ticks.map(format),
      },
    ],
    hooks: { draw: [plot => drawMarks(plot, latest.current.marks ?? [])] },
    series: [
      { label: counts ?? trans.__('Time') },
      ...lines.map(({ label, color }, index): uPlot.Series => ({
        label,
        stroke: COLORS[(color ?? index) % COLORS.length],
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
  const labels = JSON.stringify(lines.map(line => [line.label, line.color]));

  useEffect(() => {
    let plot: uPlot | undefined;
    let wanted = true;
    const resized = new ResizeObserver(([entry]) => {
      plot?.setSize({ width: entry?.contentRect.width ?? 0, height: heightOf(latest.current) });
    });
    const themed = new MutationObserver(() => plot?.redraw(false));
    themed.observe(document.body, { attributeFilter: ['data-jp-theme-name', 'style'] });
    void import('uplot').then(({ default: Plot }) => {
      if (wanted && node.current) {
        const empty: uPlot.AlignedData = [[], ...latest.current.lines.map(() => [])];
        plot = new Plot(options(latest, node.current), empty, node.current);
        resized.observe(node.current);
        setMade({ plot, join: (...given) => Plot.join(...given), labels });
      }
    });
    return () => {
      wanted = false;
      resized.disconnect();
      themed.disconnect();
      plot?.destroy();
    };
  }, [labels]);

  useEffect(() => {
    if (made?.labels === labels) {
      const { plot, join } = made;
      const [{ min = 0, max = 0 } = {}, xs] = [plot.scales.x, plot.data[0]];
      const zoomed = xs.length > 1 && (min > (xs[0] ?? 0) || max < (xs[xs.length - 1] ?? 0));
      plot.setData(join(lines.map(line => [line.xs, line.ys])), !zoomed);
      if (zoomed) {
        plot.redraw();
      }
    }
  }, [made, labels, lines]);

  const marked = props.marks?.length;
  useEffect(
    () => void (marked && made?.labels === labels && made.plot.redraw(false)),
    [made, labels, marked],
  );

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
