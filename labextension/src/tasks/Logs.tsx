import React, { useEffect, useMemo, useReducer, useRef, useState } from 'react';
import { tasks } from '../api/tasks';
import type { Task } from '../api/types';
import { trans } from '../text';
import { ActionButton, LinkButton } from '../ui/buttons';
import { CheckField, type Choice, SearchField, Select } from '../ui/fields';
import { Loaded } from '../ui/parts';
import { usePolled, useSettled } from '../ui/view';
import { LogLines } from './LogLines';
import { LogWindow } from './logWindow';

function numbered(count: number, all: string, one: (index: number) => string): Choice[] {
  return [['', all], ...Array.from({ length: count }, (_, i): Choice => [String(i), one(i)])];
}

export function Logs({ task }: { task: Task }) {
  const [node, setNode] = useState('');
  const [rank, setRank] = useState('');
  const [attempt, setAttempt] = useState('');
  const [typed, setTyped] = useState('');
  const search = useSettled(typed);
  const [follow, setFollow] = useState(true);
  const filter = useMemo(
    () => ({ node: node || null, rank: rank || null, attempt: attempt || null, search }),
    [node, rank, attempt, search],
  );
  const log = useMemo(() => new LogWindow(task.ref, filter), [task.ref, filter]);
  useEffect(() => () => void (log.wanted = false), [log]);
  const read = usePolled(() => log.move(follow ? 'follow' : 'fill'), JSON.stringify(filter), 1000);
  const [, redraw] = useReducer((count: number) => count + 1, 0);
  const scrolling = useRef<Promise<unknown>>();
  const near = (edge: 'earlier' | 'later') => {
    // A failure shows through the polling.
    const done = () => ((scrolling.current = undefined), redraw());
    scrolling.current ??= log.move(edge).then(done, done);
  };
  const jump = async (to: 'start' | 'end') => {
    setFollow(to === 'end');
    await log.move(to);
    redraw();
  };

  const nodes = Number(task.spec.nodes.split(':').at(-1));
  const perNode = task.spec.nproc ?? (task.instances[0]?.accelerators.length || 1);
  // A shell command decides for itself how many ranks it starts.
  const seen = useRef(0);
  const lines = log.pages.flatMap(page => page.lines);
  seen.current = Math.max(seen.current, ...lines.map(line => (line.rank ?? 0) + 1));
  const ranks = Math.max(nodes * perNode, seen.current);

  return (
    <>
      <div className="jp-xz-toolbar">
        <Select
          label={trans.__('Node')}
          value={node}
          onChange={setNode}
          choices={numbered(nodes, trans.__('All nodes'), i => trans.__('Node %1', i))}
        />
        <Select
          label={trans.__('Rank')}
          value={rank}
          onChange={setRank}
          choices={numbered(ranks, trans.__('All ranks'), i => trans.__('Rank %1', i))}
        />
        <Select
          label={trans.__('Attempt')}
          value={attempt}
          onChange={setAttempt}
          choices={numbered(task.attempt + 1, trans.__('All attempts'), i =>
            trans.__('Attempt %1', i),
          )}
        />
        <SearchField label={trans.__('Search the whole log')} value={typed} onChange={setTyped} />
        <CheckField label={trans.__('Follow')} value={follow} onChange={setFollow} />
        <span className="jp-xz-last" />
        <ActionButton label={trans.__('First line')} run={() => jump('start')} />
        <ActionButton label={trans.__('Last line')} run={() => jump('end')} />
        <LinkButton label={trans.__('Download log')} href={tasks.logAddress(task.ref, filter)} />
      </div>
      <Loaded from={read}>
        {() => (
          <LogLines
            {...{ search, follow }}
            pages={log.pages}
            onLeaveEnd={() => setFollow(false)}
            onNear={near}
          />
        )}
      </Loaded>
    </>
  );
}
