/** A task's faults and checkpoints, as marks on its curves. */
import React from 'react';
import type { Event } from '../api/types';
import { trans } from '../text';
import type { Mark } from '../ui/Chart';

const FAULTS = ['restarting', 'preempted', 'failed'];

/** By Unix time. `step` is there where the event names one. */
export function marksOf(events: Event[]): (Mark & { step?: number })[] {
  return events.flatMap(({ type, time, message }) => {
    const x = Date.parse(time) / 1000;
    const saved = type === 'checkpoint' && /^saved step-(\d+)/.exec(message);
    if (saved) {
      return { x, kind: 'checkpoint', step: Number(saved[1]) };
    }
    return FAULTS.includes(type) ? { x, kind: 'fault' } : [];
  });
}

export function MarkKey({ marks }: { marks: Mark[] }) {
  const faults = marks.filter(mark => mark.kind === 'fault').length;
  const saves = marks.length - faults;
  return (
    <p className="jp-xz-hint jp-xz-key">
      {faults > 0 && <span data-mark="fault">{trans._n('%1 fault', '%1 faults', faults)}</span>}
      {saves > 0 && (
        <span data-mark="checkpoint">{trans._n('%1 checkpoint', '%1 checkpoints', saves)}</span>
      )}
    </p>
  );
}
