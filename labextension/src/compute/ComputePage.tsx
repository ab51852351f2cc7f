import { addIcon } from '@jupyterlab/ui-components';
import React from 'react';
import { flavors, groups, queues } from '../api/compute';
import { me } from '../team/me';
import { trans } from '../text';
import { type Action, IconButton, MoreButton } from '../ui/buttons';
import { Card, Hint, Loaded, Row } from '../ui/parts';
import { usePolled } from '../ui/view';
import { type ComputeKind, deletion } from './actions';
import { describeQueue, describeResources, describeUsers } from './describe';
import { addFlavor, addQueue } from './forms';
import { addGroup } from './groupForm';
import { ComputeLink, describeSize, groupActions, GroupProblems, queueActions } from './views';

interface EntryProps {
  kind: ComputeKind;
  name: string;
  details: unknown[];
  actions?: Action[];
  children?: React.ReactNode;
}

function Entry({ kind, name, details, actions = [deletion(kind, name)], children }: EntryProps) {
  return (
    <Card label={name}>
      <Row>
        <h4>
          <ComputeLink kind={kind} name={name} />
        </h4>
        {actions.some(action => !action.disabled) && <MoreButton name={name} actions={actions} />}
      </Row>
      <Hint>{details.filter(Boolean).join(' · ')}</Hint>
      {children}
    </Card>
  );
}

export function ComputePage() {
  const compute = usePolled(() => Promise.all([queues.list(), flavors.list(), groups.list()]));
  return (
    <Loaded from={compute}>
      {([allQueues, allFlavors, allGroups]) => (
        <>
          <Row>
            <h3>{trans.__('Queues')}</h3>
            <IconButton
              label={trans.__('Add a queue')}
              icon={addIcon}
              hidden={!me.admin}
              run={addQueue}
            />
          </Row>
          {allQueues.map(queue => (
            <Entry
              key={queue.name}
              kind="queue"
              name={queue.name}
              actions={queueActions(queue)}
              details={[
                describeQueue(queue),
                queue.flavor,
                queue.group !== 'local' && queue.group,
                describeUsers(queue),
              ]}
            />
          ))}
          <Hint>{!allQueues.length && trans.__('No queue is open to you. Ask an admin.')}</Hint>
          <Row>
            <h3>{trans.__('Flavors')}</h3>
            <IconButton
              label={trans.__('Add a flavor')}
              icon={addIcon}
              hidden={!me.admin}
              run={addFlavor}
            />
          </Row>
          {allFlavors.map(({ name, ...resources }) => (
            <Entry key={name} kind="flavor" name={name} details={[describeResources(resources)]} />
          ))}
          {!allFlavors.length && (
            <Hint>{trans.__('A flavor says how many CPUs and GPUs each node gets.')}</Hint>
          )}
          <Row>
            <h3>{trans.__('Groups')}</h3>
            <IconButton
              label={trans.__('Add a group')}
              icon={addIcon}
              hidden={!me.admin}
              run={addGroup}
            />
          </Row>
          {allGroups.map(group => (
            <Entry
              key={group.name}
              kind="group"
              name={group.name}
              actions={groupActions(group)}
              details={[
                group.spec && trans.__('%1 nodes', group.nodes.length),
                group.spec?.dedicated && trans.__('dedicated'),
                describeSize(group),
              ]}
            >
              <GroupProblems group={group} />
            </Entry>
          ))}
        </>
      )}
    </Loaded>
  );
}
