import React, { useState } from 'react';
import { tasks } from '../api/tasks';
import type { Task } from '../api/types';
import { thisMachine } from '../place';
import { formatAge, trans } from '../text';
import { ActionButton, MoreButton, TextButton } from '../ui/buttons';
import { Columns, SearchField, Select } from '../ui/fields';
import { Card, Hint, Loaded, Row, State } from '../ui/parts';
import { usePolled } from '../ui/view';
import { isFinished, taskActions } from './actions';
import { startTraining } from './form';
import { openTask, Steps } from './TaskView';

const PAGE = 50;

function TaskCard({ task }: { task: Task }) {
  const { name, spec } = task;
  const nodes = spec.nodes === '1' ? trans.__('1 node') : trans.__('%1 nodes', spec.nodes);
  const attempt = task.attempt > 0 && trans.__('attempt %1', task.attempt);
  return (
    <Card label={name}>
      <Row>
        <h4>
          <TextButton label={name} run={() => openTask(name)} />
        </h4>
        <State state={task.state} />
      </Row>
      <Row>
        <Hint>{[nodes, attempt, formatAge(task.created_at)].filter(Boolean).join(' · ')}</Hint>
        <MoreButton name={name} actions={Object.values(taskActions(task))} />
      </Row>
      {task.state !== 'succeeded' && <Hint>{task.reason}</Hint>}
      {!isFinished(task) && <Steps task={task} />}
    </Card>
  );
}

export function TasksPage() {
  const [which, setWhich] = useState('all');
  const [search, setSearch] = useState('');
  const [shown, setShown] = useState(PAGE);
  const listed = usePolled(() => tasks.list(which), which);
  const matching = (all: Task[]) =>
    all
      .filter(task => task.name.toLowerCase().includes(search.trim().toLowerCase()))
      .sort((a, b) => Date.parse(b.created_at) - Date.parse(a.created_at));
  const empty =
    search || which !== 'all'
      ? trans.__('No task matches.')
      : trans.__('No tasks yet. A task trains on one or more nodes and restarts after a fault.');

  return (
    <>
      {!thisMachine && (
        <ActionButton primary label={trans.__('Start training')} run={() => startTraining()} />
      )}
      <Columns>
        <SearchField label={trans.__('Search tasks')} value={search} onChange={setSearch} />
        <Select
          label={trans.__('Which tasks')}
          value={which}
          onChange={setWhich}
          choices={[
            ['all', trans.__('All')],
            ['active', trans.__('Active')],
            ['finished', trans.__('Finished')],
          ]}
        />
      </Columns>
      <Loaded from={{ ...listed, value: listed.value && matching(listed.value) }}>
        {found => (
          <>
            {found.slice(0, shown).map(task => (
              <TaskCard key={task.name} task={task} />
            ))}
            {!found.length && <Hint>{empty}</Hint>}
            {found.length > shown && (
              <ActionButton label={trans.__('Show more')} run={() => setShown(shown + PAGE)} />
            )}
          </>
        )}
      </Loaded>
    </>
  );
}
