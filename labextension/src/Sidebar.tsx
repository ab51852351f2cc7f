import { Signal } from '@lumino/signaling';
import React, { useEffect, useState } from 'react';
import { machines } from './api/machines';
import { ComputePage } from './compute/ComputePage';
import { LibraryPage } from './library/LibraryPage';
import { ThisMachineCard } from './machines/MachineCard';
import { MachinesPage } from './machines/MachinesPage';
import { thisMachine } from './place';
import { RunningSaves } from './saves/progress';
import { TasksPage } from './tasks/TasksPage';
import { me, refreshMe } from './team/me';
import { TeamPage } from './team/TeamPage';
import { trans } from './text';
import { Loaded, Pages } from './ui/parts';
import { usePolled } from './ui/view';

export const PAGES = ['machines', 'tasks', 'library', 'compute'] as const;
/** Emit a page to have it shown. */
export const turnTo = new Signal<object, (typeof PAGES)[number]>({});

function ThisMachine({ name }: { name: string }) {
  return (
    <section className="jp-xz-lead" aria-label={trans.__('This machine')}>
      <h3>{trans.__('This machine')}</h3>
      <Loaded from={usePolled(() => machines.get(name))}>
        {machine => <ThisMachineCard machine={machine} />}
      </Loaded>
    </section>
  );
}

export function Sidebar() {
  const [{ first, turns }, setTurn] = useState({ first: thisMachine ? 1 : 0, turns: 0 });
  useEffect(() => {
    const turn = (_: unknown, page: (typeof PAGES)[number]) =>
      setTurn(old => ({ first: PAGES.indexOf(page), turns: old.turns + 1 }));
    turnTo.connect(turn);
    return () => void turnTo.disconnect(turn);
  }, []);
  usePolled(refreshMe, '', 60_000);
  const team: [string, React.ReactNode][] = me.team ? [[trans.__('Team'), <TeamPage />]] : [];
  return (
    <>
      {thisMachine && <ThisMachine name={thisMachine} />}
      <RunningSaves />
      <Pages
        label={trans.__('Machines and training')}
        key={turns}
        first={first}
        pages={[
          [trans.__('Machines'), <MachinesPage />],
          [trans.__('Tasks'), <TasksPage />],
          [trans.__('Library'), <LibraryPage />],
          [trans.__('Compute'), <ComputePage />],
          ...team,
        ]}
      />
    </>
  );
}
