/** What each node of a task uses, over time. */
import React, { useState } from 'react';
import { tasks } from '../api/tasks';
import type { Schemas, Task } from '../api/types';
import { formatNumber, formatSize, trans } from '../text';
import { Chart, type Mark } from '../ui/Chart';
import { type Choice, SelectField, TimeField, withZone } from '../ui/fields';
import { Hint, Loaded, Warnings } from '../ui/parts';
import { usePolled } from '../ui/view';
import { MarkKey, marksOf } from './marks';

type Series = Schemas['Series'];

const MOST_AT_ONCE = 8;
const FORMATS: Record<Series['unit'], (value: number) => string> = {
  cores: value => formatNumber(value, { maximumFractionDigits: 3 }),
  bytes: formatSize,
  'bytes/s': value => `${formatSize(value)}/s`,
  '%': value => `${formatNumber(value)}%`,
};

function titles(): Record<string, string> {
  const both = (key: string, name: string) => ({
    [`${key}_in`]: trans.__('%1 in', name),
    [`${key}_out`]: trans.__('%1 out', name),
  });
  return {
    cpu: trans.__('CPU cores'),
    memory: trans.__('Memory'),
    disk_read: trans.__('Disk reads'),
    disk_write: trans.__('Disk writes'),
    accelerator: trans.__('Accelerator use'),
    accelerator_memory: trans.__('Accelerator memory'),
    graphics_engine: trans.__('Graphics engine'),
    sm_activity: trans.__('SM activity'),
    sm_occupancy: trans.__('SM occupancy'),
    tensor: trans.__('Tensor cores'),
    ...both('network', trans.__('Network')),
    ...both('infiniband', 'InfiniBand'),
    ...both('roce', 'RoCE'),
    ...both('pcie', 'PCIe'),
    ...both('nvlink', 'NVLink'),
  };
}

function Charts({ series, marks }: { series: Series[]; marks: Mark[] }) {
  const metrics = new Map(series.map(({ metric, unit }) => [metric, unit]));
  if (!metrics.size) {
    return <Hint>{trans.__('Nothing was measured in this range.')}</Hint>;
  }
  return (
    <div className="jp-xz-charts">
      {[...metrics].map(([metric, unit]) => (
        <Chart
          key={metric}
          title={titles()[metric] ?? metric.toUpperCase()}
          marks={marks}
          format={FORMATS[unit]}
          bytes={unit.startsWith('bytes')}
          lines={series
            .filter(each => each.metric === metric)
            .map(({ node, device, times, values }) => ({
              label: `${trans.__('Node %1', node)} ${device}`.trim(),
              xs: times,
              ys: values,
            }))}
        />
      ))}
    </div>
  );
}

export function Resources({ task }: { task: Task }) {
  const [last, setLast] = useState('15m');
  const [since, setSince] = useState('');
  const [until, setUntil] = useState('');
  const [node, setNode] = useState(task.instances.length > MOST_AT_ONCE ? '0' : '');
  const range = last ? { last } : { since: withZone(since), until: withZone(until) };
  const query = { ...range, node: node || null };
  const usage = usePolled(() => tasks.usage(task.ref, query), JSON.stringify(query), 5000);
  const marks = marksOf(usePolled(() => tasks.events(task.ref), '', 5000).value ?? []);
  const nodes = task.instances.map(({ rank }): Choice => [String(rank), String(rank)]);
  return (
    <>
      <div className="jp-xz-toolbar">
        <SelectField
          label={trans.__('Range')}
          value={last}
          onChange={setLast}
          choices={[
            ['15m', trans.__('Last 15 minutes')],
            ['4h', trans.__('Last 4 hours')],
            ['24h', trans.__('Last 24 hours')],
            ['', trans.__('Between two times')],
          ]}
        />
        {!last && <TimeField label={trans.__('From')} value={since} onChange={setSince} />}
        {!last && <TimeField label={trans.__('To')} value={until} onChange={setUntil} />}
        <SelectField
          label={trans.__('Node')}
          value={node}
          onChange={setNode}
          choices={[['', trans.__('All')], ...nodes]}
        />
      </div>
      <Loaded from={usage}>
        {({ series, warnings }) => (
          <>
            <Warnings warnings={warnings} />
            <Charts series={series} marks={marks} />
            {series.length > 0 && <MarkKey marks={marks} />}
          </>
        )}
      </Loaded>
    </>
  );
}
