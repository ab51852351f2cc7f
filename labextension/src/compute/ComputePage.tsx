import { addIcon, deleteIcon } from '@jupyterlab/ui-components';
import React from 'react';
import { flavors, groups, queues } from '../api/compute';
import { trans } from '../text';
import { IconButton } from '../ui/buttons';
import { confirm } from '../ui/form';
import { Card, Hint, Loaded, Row } from '../ui/parts';
import { usePolled } from '../ui/view';
import { describeQueue, describeResources } from './describe';
import { addFlavor, addQueue } from './forms';
import { GroupCard } from './GroupCard';
import { addGroup } from './groupForm';

function Entry(props: { name: string; details: string; remove?: () => Promise<unknown> }) {
  const { name, remove } = props;
  const label = trans.__('Delete %1', name);
  const loss = trans.__('New machines and tasks will not be able to use %1.', name);
  return (
    <Card label={name}>
      <Row>
        <h4>{name}</h4>
        {remove && (
          <IconButton
            label={label}
            icon={deleteIcon}
            run={() => confirm(label, trans.__('Delete'), loss, remove)}
          />
        )}
      </Row>
      <Hint>{props.details}</Hint>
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
            <IconButton label={trans.__('Add a queue')} icon={addIcon} run={addQueue} />
          </Row>
          {allQueues.map(queue => (
            <Entry
              key={queue.name}
              name={queue.name}
              details={[describeQueue(queue), queue.flavor, queue.group !== 'local' && queue.group]
                .filter(Boolean)
                .join(' · ')}
              remove={queue.name === 'local' ? undefined : () => queues.delete(queue.name)}
            />
          ))}
          <Row>
            <h3>{trans.__('Flavors')}</h3>
            <IconButton label={trans.__('Add a flavor')} icon={addIcon} run={addFlavor} />
          </Row>
          {allFlavors.map(flavor => (
            <Entry
              key={flavor.name}
              name={flavor.name}
              details={describeResources(flavor)}
              remove={() => flavors.delete(flavor.name)}
            />
          ))}
          {!allFlavors.length && (
            <Hint>{trans.__('A flavor says how many CPUs and GPUs each node gets.')}</Hint>
          )}
          <Row>
            <h3>{trans.__('Groups')}</h3>
            <IconButton label={trans.__('Add a group')} icon={addIcon} run={addGroup} />
          </Row>
          {allGroups.map(group => (
            <GroupCard key={group.name} group={group} />
          ))}
        </>
      )}
    </Loaded>
  );
}
