import React, { useEffect, useState } from 'react';
import { queues } from '../api/compute';
import { tasks } from '../api/tasks';
import type { Task } from '../api/types';
import { thisMachine } from '../place';
import { me } from '../team/me';
import { Owner, type Whose, WhoseSelect } from '../team/owners';
import { formatAge, trans } from '../text';
import { ActionButton, MoreButton, Pager, TextButton } from '../ui/buttons';
import {
  type Choice,
  Columns,
  Fold,
  SearchField,
  Select,
  SelectField,
  TimeField,
  withZone,
} from '../ui/fields';
import type { Binding } from '../ui/form';
import { Card, Hint, Loaded, Row, State, stateLabels } from '../ui/parts';
import { useChoices, usePolled, useSettled } from '../ui/view';
import { isFinished, reasonOf, taskActions } from './actions';
import { startTraining } from './form';
import { watchTasks } from './news';
import { openTask, Steps } from './TaskView';

const PAGE = 50;

function TaskCard({ task }: { task: Task }) {
  const { name, ref, spec } = task;
  const nodes = spec.nodes === '1' ? trans.__('1 node') : trans.__('%1 nodes', spec.nodes);
  const attempt = task.attempt > 0 && trans.__('attempt %1', task.attempt);
  const archived = task.archived && trans.__('Archived');
  return (
    <Card label={ref}>
      <Row>
        <h4>
          <TextButton label={name} run={() => openTask(ref)} />
        </h4>
        <State state={task.state} />
      </Row>
      <Row>
        <Hint>
          {[archived, nodes, attempt, formatAge(task.created_at)].filter(Boolean).join(' · ')}
        </Hint>
        <MoreButton name={ref} actions={Object.values(taskActions(task))} />
      </Row>
      <Owner of={task} />
      {task.state !== 'succeeded' && <Hint>{reasonOf(task)}</Hint>}
      {!isFinished(task) && <Steps task={task} />}
    </Card>
  );
}

const EVERY = { which: 'all', name: '', state: '', queue: '', since: '', until: '', whose: 'all' };
type Filter = typeof EVERY;

function Filters({ value, onChange }: Binding<Filter>) {
  const bind = (key: keyof Filter) => ({
    value: value[key],
    onChange: (text: string) => onChange({ ...value, [key]: text }),
  });
  const any: Choice = ['', trans.__('Any')];
  const names = useChoices(queues.list).map(({ name }): Choice => [name, name]);
  const states = Object.entries(stateLabels()).filter(([state]) => state !== 'starting');
  return (
    <>
      <Columns>
        <SearchField label={trans.__('Search tasks')} {...bind('name')} />
        <Select
          label={trans.__('Which tasks')}
          {...bind('which')}
          choices={[
            ['all', trans.__('All')],
            ['active', trans.__('Active')],
            ['finished', trans.__('Finished')],
            ['archived', trans.__('Archived')],
          ]}
        />
      </Columns>
      <WhoseSelect {...bind('whose')} value={value.whose as Whose} />
      <Fold label={trans.__('More filters')}>
        <Columns>
          <SelectField label={trans.__('State')} choices={[any, ...states]} {...bind('state')} />
          <SelectField label={trans.__('Queue')} choices={[any, ...names]} {...bind('queue')} />
        </Columns>
        <TimeField label={trans.__('Created from')} {...bind('since')} />
        <TimeField label={trans.__('Created before')} {...bind('until')} />
      </Fold>
    </>
  );
}

export function TasksPage() {
  const [filter, setFilter] = useState(EVERY);
  const [page, setPage] = useState(1);
  const times = { since: withZone(filter.since), until: withZone(filter.until) };
  const name = useSettled(filter.name);
  const { whose, ...rest } = filter;
  const owners = { owner: whose === 'mine' ? me.name : null, others: whose === 'shared' || null };
  const query = {
    ...rest,
    ...times,
    ...owners,
    name,
    state: filter.state || null,
    limit: PAGE,
    page,
  };
  const listed = usePolled(() => tasks.list(query), JSON.stringify(query));
  useEffect(() => watchTasks(listed.value ?? []), [listed.value]);
  const narrowed = page > 1 || JSON.stringify(filter) !== JSON.stringify(EVERY);
  const empty = narrowed
    ? trans.__('No task matches.')
    : trans.__('No tasks yet. A task trains on one or more nodes and restarts after a fault.');
  const refilter = (next: Filter) => {
    setFilter(next);
    setPage(1);
  };

  return (
    <>
      {!thisMachine && (
        <ActionButton primary label={trans.__('Start training')} run={() => startTraining()} />
      )}
      <Filters value={filter} onChange={refilter} />
      <Loaded from={listed}>
        {found => (
          <>
            {found.map(task => (
              <TaskCard key={task.ref} task={task} />
            ))}
            {!found.length && <Hint>{empty}</Hint>}
            <Pager page={page} full={found.length === PAGE} turn={setPage} />
          </>
        )}
      </Loaded>
    </>
  );
}
