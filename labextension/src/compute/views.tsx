/** The pages of a queue, a flavor and a group. */
import React from 'react';
import { flavors, groups, queues } from '../api/compute';
import { machines } from '../api/machines';
import { tasks } from '../api/tasks';
import type { Group, Queue } from '../api/types';
import { reasonOf } from '../tasks/actions';
import { openTask } from '../tasks/TaskView';
import { me } from '../team/me';
import { formatNumber, formatSize, trans } from '../text';
import { type Action, Heading, TextButton } from '../ui/buttons';
import { Bar, Facts, Hint, Loaded, Notice, State, Table, Warnings } from '../ui/parts';
import { openTab } from '../ui/tabs';
import { usePolled } from '../ui/view';
import { type ComputeKind, deletion } from './actions';
import { describeQueue, describeResources, describeUsers } from './describe';
import { limitQueue } from './forms';
import { editGroup } from './groupForm';
import { describeRoom } from './Room';

export function openCompute(kind: ComputeKind, name: string): void {
  const View = { queue: QueueView, flavor: FlavorView, group: GroupView }[kind];
  const title = {
    queue: trans.__('Queue %1', name),
    flavor: trans.__('Flavor %1', name),
    group: trans.__('Group %1', name),
  }[kind];
  openTab(kind, name, () => <View name={name} title={title} />, title);
}

interface Props {
  name: string;
  title: string;
}

export function ComputeLink({ kind, name }: { kind: ComputeKind; name: string }) {
  return <TextButton label={name} run={() => openCompute(kind, name)} />;
}

export function queueActions(queue: Queue): Action[] {
  const hidden = !me.team || !me.admin || queue.group === 'local';
  const limit = { label: trans.__('Who may use it…'), hidden, run: () => limitQueue(queue) };
  return [limit, deletion('queue', queue.name)];
}

function QueueView({ name, title }: Props) {
  const found = usePolled(() =>
    Promise.all([queues.get(name), machines.list(), tasks.list({ which: 'active', queue: name })]),
  );
  return (
    <Loaded from={found}>
      {([queue, allMachines, active]) => {
        const rows = [
          ...allMachines
            .filter(one => one.queue === name && !['stopped', 'failed'].includes(one.state))
            .map(one => [one.ref, trans.__('Machine'), <State state={one.state} />, 1, one.reason]),
          ...active
            .toSorted((a, b) => (a.place ?? 0) - (b.place ?? 0))
            .map(task => [
              <TextButton label={task.ref} run={() => openTask(task.ref)} />,
              trans.__('Task'),
              <State state={task.state} />,
              task.spec.nodes,
              reasonOf(task),
            ]),
        ];
        const columns = [trans.__('Name'), trans.__('Kind'), trans.__('State'), trans.__('Nodes')];
        return (
          <>
            <Heading title={title} actions={queueActions(queue)} />
            <Facts
              facts={[
                [trans.__('Group'), <ComputeLink kind="group" name={queue.group} />],
                [
                  trans.__('Flavor'),
                  queue.flavor && <ComputeLink kind="flavor" name={queue.flavor} />,
                ],
                [trans.__('Users'), describeUsers(queue)],
                [trans.__('Kueue queue'), queue.kueue],
                [trans.__('Volcano queue'), queue.volcano],
              ]}
            />
            {queue.total ? (
              <Bar label={describeQueue(queue)} value={queue.used} max={queue.total} />
            ) : (
              <Hint>{describeQueue(queue)}</Hint>
            )}
            {rows.length ? (
              <Table label={title} columns={[...columns, trans.__('Why')]} rows={rows} />
            ) : (
              <Hint>{trans.__('Nothing runs or waits here. Choose this queue in a form.')}</Hint>
            )}
          </>
        );
      }}
    </Loaded>
  );
}

function FlavorView({ name, title }: Props) {
  const found = usePolled(() => Promise.all([flavors.get(name), queues.list(), groups.list()]));
  return (
    <Loaded from={found}>
      {([flavor, allQueues, allGroups]) => (
        <>
          <Heading title={title} actions={[deletion('flavor', name)]} />
          <Facts
            facts={[
              [trans.__('Each node gets'), describeResources(flavor)],
              [
                trans.__('Default of the queues'),
                allQueues.flatMap(queue => (queue.flavor === name ? queue.name : [])).join(', '),
              ],
            ]}
          />
          <Table
            label={trans.__('Groups')}
            columns={[trans.__('Group'), trans.__('Room')]}
            rows={allGroups.map(group => [
              <ComputeLink kind="group" name={group.name} />,
              describeRoom(group, flavor.accelerators).join('\n') || describeSize(group),
            ])}
          />
        </>
      )}
    </Loaded>
  );
}

function freeCards(of: Pick<Group, 'accelerators' | 'free_accelerators'>): string[] {
  return Object.entries(of.accelerators).map(([resource, count]) =>
    trans.__('%1 of %2 %3 free', of.free_accelerators[resource] ?? 0, count, resource),
  );
}

export function describeSize(group: Group): string {
  const size = [trans._n('%1 CPU', '%1 CPUs', group.cpu), formatSize(group.memory_bytes)];
  return group.cpu ? [...size, ...freeCards(group)].join(' · ') : '';
}

export function groupActions(group: Group): Action[] {
  const edit = {
    label: trans.__('Edit'),
    hidden: !me.admin,
    disabled: !group.spec,
    run: () => editGroup(group),
  };
  return [edit, deletion('group', group.name)];
}

export function GroupProblems({ group: { name, avoided, warnings } }: { group: Group }) {
  return (
    <>
      {Object.entries(avoided).map(([host, why]) => (
        <Notice key={host} level="warning">
          {trans.__('%1 gets no new work: %2.', host, why)}{' '}
          {me.admin && (
            <TextButton
              label={trans.__('Use %1 again', host)}
              run={() => groups.clear(name, host)}
            />
          )}
        </Notice>
      ))}
      <Warnings warnings={warnings} />
    </>
  );
}

function Hosts({ group }: { group: Group }) {
  const share = (free: string, all: string) => trans.__('%1 of %2 free', free, all);
  return (
    <Table
      label={trans.__('Nodes')}
      columns={[trans.__('Node'), trans.__('CPUs'), trans.__('Memory'), trans.__('Accelerators')]}
      rows={group.nodes.map(host => [
        host.ready ? host.name : `${host.name}\n${trans.__('Takes no work')}`,
        share(formatNumber(host.free_cpu), formatNumber(host.cpu)),
        share(formatSize(host.free_memory_bytes), formatSize(host.memory_bytes)),
        freeCards(host).join('\n'),
      ])}
    />
  );
}

function GroupView({ name, title }: Props) {
  return (
    <Loaded from={usePolled(() => groups.get(name))}>
      {group => (
        <>
          <Heading title={title} actions={groupActions(group)} />
          <Hint>
            {!group.spec && me.admin && trans.__('This computer. Add a group to use a cluster.')}
          </Hint>
          <GroupProblems group={group} />
          <Facts
            facts={[
              [trans.__('Resources'), describeSize(group)],
              [trans.__('Context'), group.spec?.context],
              [trans.__('Namespace'), group.spec?.namespace],
              [trans.__('Storage'), group.spec?.storage],
              [trans.__('Registry'), group.spec?.registry],
              [trans.__('Base image'), group.spec?.base_image],
            ]}
          />
          {group.nodes.length > 0 && <Hosts group={group} />}
        </>
      )}
    </Loaded>
  );
}
