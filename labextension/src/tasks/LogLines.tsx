/** The scrolling box of a log. */
import React, { memo, useLayoutEffect, useRef } from 'react';
import type { LogLine } from '../api/types';
import { trans } from '../text';
import { Hint } from '../ui/parts';
import type { Page } from './logWindow';

const NEAR = 1500; // pixels from an edge, at which the next page is read

function origin({ node, rank }: LogLine): string {
  return rank === null ? trans.__('node %1', node) : trans.__('rank %1', rank);
}

function highlighted(text: string, search: string): React.ReactNode {
  const at = search ? text.toLowerCase().indexOf(search.toLowerCase()) : -1;
  if (at < 0) {
    return text;
  }
  return (
    <>
      {text.slice(0, at)}
      <mark>{text.slice(at, at + search.length)}</mark>
      {text.slice(at + search.length)}
    </>
  );
}

const Rows = memo(function Rows(props: { lines: LogLine[]; attempt: number; search: string }) {
  return props.lines.map((line, index) => (
    <React.Fragment key={index}>
      {line.attempt !== (props.lines[index - 1]?.attempt ?? props.attempt) && (
        <div className="jp-xz-log-break">{trans.__('Attempt %1', line.attempt)}</div>
      )}
      <div className="jp-xz-log-line">
        <span>{origin(line)}</span>
        <span>{highlighted(line.text, props.search)}</span>
      </div>
    </React.Fragment>
  ));
});

const children = (log: Element) => Array.from(log.children) as HTMLElement[];

interface Props {
  pages: Page[];
  search: string;
  follow: boolean;
  onLeaveEnd: () => void;
  onNear: (edge: 'earlier' | 'later') => void;
}

export function LogLines({ pages, search, follow, onLeaveEnd, onNear }: Props) {
  const box = useRef<HTMLDivElement>(null);
  const places = useRef(new Map<Element, number>());
  const top = useRef(0);
  const remember = (log: Element) => {
    places.current = new Map(children(log).map(page => [page, page.offsetTop]));
    top.current = log.scrollTop;
  };

  // Keep in its place what is in view while pages come and go around it.
  useLayoutEffect(() => {
    const log = box.current as HTMLDivElement;
    const kept = children(log).find(page => places.current.has(page));
    const moved = kept ? kept.offsetTop - (places.current.get(kept) ?? 0) : -top.current;
    if (follow || moved) {
      log.scrollTop = follow ? log.scrollHeight : top.current + moved;
    }
    remember(log);
  }, [pages, follow]);

  const scrolled = ({ currentTarget: log }: React.UIEvent) => {
    const below = log.scrollHeight - log.scrollTop - log.clientHeight;
    const up = log.scrollTop < top.current;
    remember(log);
    if (up && below > 40) {
      onLeaveEnd();
    }
    if (up && log.scrollTop < NEAR) {
      onNear('earlier');
    } else if (!up && !follow && below < NEAR) {
      onNear('later');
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
      {pages.map(({ id, lines }, index) => (
        <div key={id}>
          <Rows
            lines={lines}
            search={search}
            attempt={pages[index - 1]?.lines.at(-1)?.attempt ?? 0}
          />
        </div>
      ))}
      {pages.every(page => !page.lines.length) && <Hint>{trans.__('No lines to show.')}</Hint>}
    </div>
  );
}
