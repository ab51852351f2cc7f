import React from 'react';
import { groups } from '../api/compute';
import type { Group, Schemas } from '../api/types';
import { formatNumber, formatSize, trans } from '../text';
import { MoreButton, TextButton } from '../ui/buttons';
import { confirm } from '../ui/form';
import { Card, Facts, Hint, Notice, Row, Warnings } from '../ui/parts';
import { editGroup } from './groupForm';

function describeCards(of: Group): string[] {
  return Object.entries(of.accelerators).map(([resource, count]) =>
    trans.__('%1 of %2 %3 free', of.free_accelerators[resource] ?? 0, count, resource),
  );
}

function describeHost(host: Schemas['Host']): string {
  if (!host.ready) {
    return trans.__('Takes no work');
  }
  const cards = Object.keys(host.accelerators).map(
    resource => `${host.free_accelerators[resource] ?? 0}\u00a0${resource.split('/').at(-1)}`,
  );
  const cpus = trans.__('%1 CPUs', formatNumber(host.free_cpu));
  return [cpus, formatSize(host.free_memory_bytes), ...cards].join(', ');
}

export function GroupCard({ group }: { group: Group }) {
  const { name, spec } = group;
  const label = trans.__('Delete %1', name);
  const loss = trans.__('The hub will forget this group. The cluster itself stays as it is.');
  const actions = [
    { label: trans.__('Edit…'), run: () => editGroup(group) },
    {
      label: trans.__('Delete…'),
      run: () => confirm(label, trans.__('Delete'), loss, () => groups.delete(name)),
    },
  ];
  const size = [trans._n('%1 CPU', '%1 CPUs', group.cpu), formatSize(group.memory_bytes)];
  const place = spec ? [spec.context, spec.namespace, spec.dedicated && trans.__('dedicated')] : [];
  return (
    <Card label={name}>
      <Row>
        <h4>{name}</h4>
        {spec && <MoreButton name={name} actions={actions} />}
      </Row>
      <Hint>{place.filter(Boolean).join(' · ')}</Hint>
      <Hint>{group.cpu ? [...size, ...describeCards(group)].join(' · ') : ''}</Hint>
      <Hint>{group.nodes.length > 0 && trans.__('Free on each node:')}</Hint>
      <Facts facts={group.nodes.map(host => [host.name, describeHost(host)])} />
      {Object.entries(group.avoided).map(([host, why]) => (
        <Notice key={host} level="warning">
          {trans.__('%1 gets no new work: %2.', host, why)}{' '}
          <TextButton label={trans.__('Use %1 again', host)} run={() => groups.clear(name, host)} />
        </Notice>
      ))}
      <Warnings warnings={group.warnings} />
    </Card>
  );
}
