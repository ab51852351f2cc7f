import React, { useState } from 'react';
import { tasks } from '../api/tasks';
import { trans } from '../text';
import { Chart, type Line, type Mark } from '../ui/Chart';
import { Hint, Loaded } from '../ui/parts';
import { usePolled } from '../ui/view';
import { formatValue, Logged } from './logged';
import { MarkKey, marksOf } from './marks';

export function StepCharts({ curves, marks }: { curves: Map<string, Line[]>; marks?: Mark[] }) {
  if (!curves.size) {
    return <Hint>{trans.__('Numbers that the script gives to xz.log appear here.')}</Hint>;
  }
  const counts = trans.__('Step');
  return (
    <div className="jp-xz-charts">
      {[...curves].map(([title, lines]) => (
        <Chart key={title} {...{ title, lines, marks, counts }} format={formatValue} />
      ))}
    </div>
  );
}

export function Curves({ name }: { name: string }) {
  const [logged] = useState(() => new Logged(name));
  const read = usePolled(async () => {
    const events = await tasks.events(name);
    await logged.read();
    return marksOf(events).map(({ x, kind, step }) => ({ kind, x: step ?? logged.stepAt(x) ?? 0 }));
  });
  return (
    <Loaded from={read}>
      {marks => (
        <>
          <StepCharts curves={logged.curves} marks={marks} />
          {logged.curves.size > 0 && <MarkKey marks={marks} />}
        </>
      )}
    </Loaded>
  );
}
