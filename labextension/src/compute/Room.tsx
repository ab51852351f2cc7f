/** Whether work would start now: its queue's use, and the nodes that have its accelerators free. */
import React from 'react';
import { flavors, groups, queues } from '../api/compute';
import type { Group } from '../api/types';
import { me } from '../team/me';
import { trans } from '../text';
import { Hint } from '../ui/parts';
import { usePolled } from '../ui/view';
import { describeQueue } from './describe';

const NAMED = 6;

export function describeRoom(group: Group, accelerators: Record<string, number>): string[] {
  const usable = group.nodes.filter(host => host.ready && !(host.name in group.avoided));
  const wanted = Object.entries(accelerators).filter(([, count]) => count);
  if (!wanted.length && group.spec) {
    return [trans.__('Nodes that take work: %1 of %2', usable.length, group.nodes.length)];
  }
  return wanted.map(([resource, count]) => {
    if (!group.spec) {
      const free = group.free_accelerators[resource] ?? 0;
      return trans.__('%1 of %2 %3 free', free, group.accelerators[resource] ?? 0, resource);
    }
    const fit = usable.filter(host => (host.free_accelerators[resource] ?? 0) >= count);
    const names = fit.map(host => `${host.name} (${host.free_accelerators[resource]})`);
    const more = fit.length > NAMED ? [trans.__('and %1 more', fit.length - NAMED)] : [];
    return fit.length
      ? trans.__('Nodes with %1 free: %2', resource, [...names.slice(0, NAMED), ...more].join(', '))
      : trans.__('No node has %1 × %2 free now.', count, resource);
  });
}

async function read(name?: string, flavor?: string | null): Promise<string[]> {
  if (!name && me.team) {
    return [trans.__('No queue is open to you. Ask an admin.')];
  }
  const queue = await queues.get(name || 'local');
  const chosen = flavor || queue.flavor;
  const cards = chosen ? (await flavors.get(chosen)).accelerators : {};
  const room = describeRoom(await groups.get(queue.group), cards);
  return [`${queue.name}: ${describeQueue(queue)}`, ...room];
}

export function Room({ queue, flavor }: { queue?: string; flavor?: string | null }) {
  const found = usePolled(() => read(queue, flavor), `${queue}/${flavor}`, 5000);
  return <Hint>{found.value?.join(' · ') ?? found.error?.message ?? trans.__('Loading…')}</Hint>;
}
