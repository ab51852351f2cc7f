import React, { useLayoutEffect, useMemo, useRef, useState } from 'react';
import stripAnsi from 'strip-ansi';
import type { Query } from '../api/request';
import { tasks } from '../api/tasks';
import type { LogLine, Task } from '../api/types';
import { formatNumber, trans } from '../text';
import { CheckField, type Choice, SearchField, Select } from '../ui/fields';
import { Hint, Loaded } from '../ui/parts';
import { usePolled } from '../ui/view';

const KEPT = 5000;

type Line = LogLine & { id: number };

/** A function that gives the last lines of a log, fetching only those that are new. */
function follower(name: string, filter: Query): () => Promise<Line[]> {
  let lines: Line[] = [];
  let cursor: Query[string];
  let count = 0;
  let reading: Promise<Line[]> | undefined;

  async function read(): Promise<Line[]> {
    const from = cursor === undefined ? { tail: KEPT } : { cursor };
    let page = await tasks.logs(name, { ...filter, ...from });
    if (page.more && cursor !== undefined) {
      // A task can print faster than a page can read. Skip to the end instead of falling behind.
      page = await tasks.logs(name, { ...filter, tail: KEPT });
      lines = [];
    }
    cursor = page.cursor;
    const fresh = page.lines.map(line => ({ ...line, text: stripAnsi(line.text), id: count++ }));
    return (lines = fresh.length ? [...lines, ...fresh].slice(-KEPT) : lines);
  }
  return () => (reading ??= read().finally(() => (reading = undefined)));
}

function origin({ node, rank }: LogLine): string {
  return rank === null ? trans.__('node %1', node) : trans.__('rank %1', rank);
}

function Lines(props: { lines: Line[]; follow: boolean; setFollow: (follow: boolean) => void }) {
  const { lines, follow } = props;
  const box = useRef<HTMLDivElement>(null);
  useLayoutEffect(() => {
    if (follow) {
      box.current?.scrollTo({ top: box.current.scrollHeight });
    }
  }, [lines, follow]);
  const rows = useMemo(
    () =>
      lines.map((line, index) => (
        <React.Fragment key={line.id}>
          {line.attempt !== (lines[index - 1]?.attempt ?? 0) && (
            <div className="jp-xz-log-break">{trans.__('Attempt %1', line.attempt)}</div>
          )}
          <div className="jp-xz-log-line">
            <span>{origin(line)}</span>
            <span>{line.text}</span>
          </div>
        </React.Fragment>
      )),
    [lines],
  );
  const scrolled = ({ currentTarget: log }: React.UIEvent) => {
    if (log.scrollHeight - log.scrollTop - log.clientHeight > 40) {
      props.setFollow(false);
    }
  };
  return (
    <div
      ref={box}
      className="jp-xz-log"
      role="log"
      aria-label={trans.__('Log')}
      aria-live="off"
      tabIndex={0}
      onScroll={scrolled}
    >
      {rows}
      {!lines.length && <Hint>{trans.__('No lines to show.')}</Hint>}
    </div>
  );
}

function numbered(count: number, all: string, one: (index: number) => string): Choice[] {
  return [['', all], ...Array.from({ length: count }, (_, i): Choice => [String(i), one(i)])];
}

export function Logs({ task }: { task: Task }) {
  const [node, setNode] = useState('');
  const [rank, setRank] = useState('');
  const [attempt, setAttempt] = useState('');
  const [search, setSearch] = useState('');
  const [follow, setFollow] = useState(true);
  const read = useMemo(
    () => follower(task.name, { node: node || null, rank: rank || null, attempt: attempt || null }),
    [task.name, node, rank, attempt],
  );
  const log = usePolled(read, [task.name, node, rank, attempt].join('/'), 1000);
  const found = useMemo(
    () => log.value?.filter(line => line.text.toLowerCase().includes(search.toLowerCase())),
    [log.value, search],
  );

  const nodes = Number(task.spec.nodes.split(':').at(-1));
  const perNode = task.spec.nproc ?? (task.instances[0]?.accelerators.length || 1);
  // A shell command decides for itself how many ranks it starts.
  const seen = useRef(0);
  seen.current = Math.max(seen.current, ...(log.value ?? []).map(line => (line.rank ?? 0) + 1));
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
        <SearchField label={trans.__('Filter lines')} value={search} onChange={setSearch} />
        <CheckField label={trans.__('Follow')} value={follow} onChange={setFollow} />
      </div>
      {log.value?.length === KEPT && (
        <Hint>
          {trans.__(
            'These are the last %1 lines. "jupyter xz task logs %2" prints them all.',
            formatNumber(KEPT),
            task.name,
          )}
        </Hint>
      )}
      <Loaded from={{ ...log, value: found }}>
        {lines => <Lines lines={lines} follow={follow} setFollow={setFollow} />}
      </Loaded>
    </>
  );
}
