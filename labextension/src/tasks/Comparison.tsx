/** The curves of several tasks, on the same charts. */
import { closeIcon } from '@jupyterlab/ui-components';
import { Signal } from '@lumino/signaling';
import React, { useEffect, useState } from 'react';
import { tasks } from '../api/tasks';
import { trans } from '../text';
import { IconButton } from '../ui/buttons';
import type { Line } from '../ui/Chart';
import { type Choice, Select } from '../ui/fields';
import { Hint, Loaded, Warnings } from '../ui/parts';
import { openTab } from '../ui/tabs';
import { useChoices, usePolled } from '../ui/view';
import { StepCharts } from './Curves';
import { Logged } from './logged';

let compared: Logged[] = [];
const chosen = new Signal<object, Logged[]>({});

function choose(next: Logged[]): void {
  chosen.emit((compared = next));
}

export function compare(name?: string): void {
  if (name && !compared.some(({ task }) => task === name)) {
    choose([...compared, new Logged(name)]);
  }
  openTab('comparison', '', () => <Comparison />, trans.__('Compare tasks'));
}

/** The first rank of each. A task that cannot be read leaves the others their curves. */
async function read(all: Logged[]) {
  const results = await Promise.allSettled(all.map(logged => logged.read()));
  const curves = new Map<string, Line[]>();
  all.forEach(({ task, curves: own }, color) => {
    for (const [title, [line]] of own) {
      curves.set(title, [...(curves.get(title) ?? []), { ...(line as Line), label: task, color }]);
    }
  });
  const failures = results.filter(result => result.status === 'rejected');
  return {
    curves,
    warnings: [...new Set(failures.map(({ reason }) => (reason as Error).message))],
  };
}

function Comparison() {
  const [shown, show] = useState(compared);
  useEffect(() => {
    const follow = (_: unknown, next: Logged[]) => show(next);
    chosen.connect(follow);
    show(compared);
    return () => void chosen.disconnect(follow);
  }, []);
  const names = shown.map(({ task }) => task);
  const others = useChoices(() => tasks.list({ limit: 200 }))
    .filter(({ ref }) => !names.includes(ref))
    .map(({ ref }): Choice => [ref, ref]);
  const found = usePolled(() => read(shown), names.join(' '), 5000);
  return (
    <>
      <h2>{trans.__('Compare tasks')}</h2>
      <div className="jp-xz-toolbar">
        {names.map(name => (
          <span key={name} className="jp-xz-chip">
            {name}
            <IconButton
              label={trans.__('Remove %1', name)}
              icon={closeIcon}
              run={() => choose(compared.filter(({ task }) => task !== name))}
            />
          </span>
        ))}
        <Select
          label={trans.__('Add a task')}
          value=""
          onChange={compare}
          choices={[['', trans.__('Add a task')], ...others]}
        />
      </div>
      {names.length ? (
        <Loaded from={found}>
          {({ curves, warnings }) => (
            <>
              <Warnings warnings={warnings} />
              <StepCharts curves={curves} />
            </>
          )}
        </Loaded>
      ) : (
        <Hint>{trans.__('Add tasks to see their curves on the same charts.')}</Hint>
      )}
    </>
  );
}
