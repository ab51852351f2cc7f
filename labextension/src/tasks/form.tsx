import React from 'react';
import { split } from 'shlex';
import { machines } from '../api/machines';
import { XzError } from '../api/request';
import { tasks } from '../api/tasks';
import type { Machine, TaskSpec } from '../api/types';
import { FlavorField, QueueField } from '../compute/forms';
import { picked, thisMachine } from '../place';
import { trans } from '../text';
import { type Choice, Columns, Fold, SelectField, TextField } from '../ui/fields';
import { type Form, optional, optionalNumber, showForm, words } from '../ui/form';
import { Facts, Notice } from '../ui/parts';
import { useChoices } from '../ui/view';
import { ImageField, workDraft, type WorkDraft, workRequest } from '../work/draft';
import { workFacts } from '../work/facts';
import { MountsField } from '../work/mounts';
import { VariablesField } from '../work/variables';
import { openTask } from './TaskView';

const BLANK = {
  program: '',
  args: '',
  folder: '',
  name: '',
  nodes: '1',
  nproc: '',
  output: '',
  resume: '',
  max_restarts: '3',
  grace: '30s',
  hang_timeout: '',
  time_limit: '',
  health_check: '',
  priority: 'normal' as TaskSpec['priority'],
  placement: '' as NonNullable<TaskSpec['placement']> | '',
  on: '',
  ports: '',
  shm_size: '4GiB',
  network: '',
};

type Draft = WorkDraft & typeof BLANK & { kind: TaskSpec['program']['kind'] };

function ProgramFields({ form }: { form: Form<Draft> }) {
  const { kind } = form.draft;
  const kinds = {
    script: { label: trans.__('Script'), placeholder: 'train.py' },
    module: { label: trans.__('Module'), placeholder: 'package.train' },
    shell: { label: trans.__('Shell command'), placeholder: 'torchrun train.py' },
  };
  const choices = Object.entries(kinds).map(([key, { label }]) => [key, label]);
  return (
    <>
      <Columns>
        <TextField {...kinds[kind]} {...form.bind('program')} />
        <SelectField
          label={trans.__('Run as')}
          choices={choices as Choice<typeof kind>[]}
          {...form.bind('kind')}
        />
      </Columns>
      {kind !== 'shell' && (
        <TextField label={trans.__('Arguments')} placeholder="--lr 3e-4" {...form.bind('args')} />
      )}
      <TextField
        label={trans.__('Working folder')}
        help={trans.__('The task runs in a copy of it, less what .gitignore and .xzignore name.')}
        {...form.bind('folder')}
      />
    </>
  );
}

function RecoveryFields({ form }: { form: Form<Draft> }) {
  const earlier = useChoices(() => tasks.list('finished')).map(({ name }): Choice => [name, name]);
  const none = trans.__('None');
  return (
    <>
      <Columns>
        <TextField
          label={trans.__('Save output as model')}
          placeholder={none}
          {...form.bind('output')}
        />
        <SelectField
          label={trans.__('Resume from task')}
          choices={[['', none], ...earlier]}
          {...form.bind('resume')}
        />
      </Columns>
      <Columns>
        <TextField label={trans.__('Restarts without progress')} {...form.bind('max_restarts')} />
        <TextField label={trans.__('Time to save before a stop')} {...form.bind('grace')} />
      </Columns>
      <Columns>
        <TextField label={trans.__('Time limit')} placeholder={none} {...form.bind('time_limit')} />
        <TextField label={trans.__('Hang timeout')} {...form.bind('hang_timeout')} />
      </Columns>
      <TextField
        label={trans.__('Health check')}
        help={trans.__('A shell command. When it fails, the task restarts.')}
        placeholder={none}
        {...form.bind('health_check')}
      />
    </>
  );
}

function PlacementFields({ form }: { form: Form<Draft> }) {
  return (
    <>
      <Columns>
        <SelectField
          label={trans.__('Priority')}
          choices={[
            ['low', trans.__('Low')],
            ['normal', trans.__('Normal')],
            ['high', trans.__('High')],
            ['urgent', trans.__('Urgent')],
          ]}
          {...form.bind('priority')}
        />
        <TextField label={trans.__('Ports to open')} {...form.bind('ports')} />
      </Columns>
      <Columns>
        <SelectField
          label={trans.__('Placement')}
          choices={[
            ['', trans.__('Any')],
            ['spread', trans.__('Spread out')],
            ['bestfit', trans.__('Packed')],
          ]}
          {...form.bind('placement')}
        />
        <TextField label={trans.__('Only on these nodes')} {...form.bind('on')} />
      </Columns>
      <Columns>
        <TextField label={trans.__('Shared memory')} {...form.bind('shm_size')} />
        <TextField
          label={trans.__('Network')}
          help={trans.__('host, RDMA_RESOURCE=N or an attachment')}
          {...form.bind('network')}
        />
      </Columns>
    </>
  );
}

function Fields({ form, machine }: { form: Form<Draft>; machine?: Machine }) {
  // What is left unset comes from the machine, with the packages installed since it started.
  const inherited = (value?: string | null) =>
    value ? trans.__('As the machine (%1)', value) : undefined;
  return (
    <>
      <ProgramFields form={form} />
      <Columns>
        <TextField
          label={trans.__('Nodes')}
          help={trans.__('N, or MIN:MAX')}
          {...form.bind('nodes')}
        />
        <TextField
          label={trans.__('Processes per node')}
          placeholder={trans.__('One per GPU, or 1')}
          {...form.bind('nproc')}
        />
        <TextField
          label={trans.__('Name')}
          placeholder={trans.__('Automatic')}
          {...form.bind('name')}
        />
      </Columns>
      {machine && (
        <Notice level="info">
          {trans.__('From the machine %1:', machine.name)}
          <Facts facts={workFacts(machine)} />
        </Notice>
      )}
      <Fold label={trans.__('Image, queue, mounts and variables')}>
        <ImageField unset={inherited(machine?.image)} {...form.bind('image')} />
        <Columns>
          <QueueField unset={inherited(machine?.queue)} {...form.bind('queue')} />
          <FlavorField unset={inherited(machine?.spec.flavor)} {...form.bind('flavor')} />
        </Columns>
        <MountsField forTask {...form.bind('mounts')} />
        <VariablesField {...form.bind('env')} />
        <VariablesField secret {...form.bind('secrets')} />
      </Fold>
      <Fold label={trans.__('Output and recovery')}>
        <RecoveryFields form={form} />
      </Fold>
      <Fold label={trans.__('Priority, ports and placement on a cluster')}>
        <PlacementFields form={form} />
      </Fold>
    </>
  );
}

function splitArguments(line: string): string[] {
  try {
    return split(line);
  } catch {
    throw new XzError(trans.__('The arguments have an unclosed quote.'), 'bad_input', 'args');
  }
}

function toRequest(draft: Draft) {
  const { kind, folder, nodes, grace } = draft;
  const args = kind === 'shell' ? [] : splitArguments(draft.args);
  return {
    ...workRequest(draft),
    program: { kind, target: draft.program.trim(), args },
    folder,
    nodes,
    grace,
    name: optional(draft.name),
    nproc: optionalNumber(draft.nproc, 'nproc'),
    output: optional(draft.output),
    resume: optional(draft.resume),
    max_restarts: optionalNumber(draft.max_restarts, 'max_restarts') ?? undefined,
    hang_timeout: optional(draft.hang_timeout),
    time_limit: optional(draft.time_limit),
    health_check: optional(draft.health_check),
    priority: draft.priority,
    placement: draft.placement || null,
    on: words(draft.on),
    ports: words(draft.ports).map(port => optionalNumber(port, 'ports') ?? 0),
    shm_size: draft.shm_size,
    network: words(draft.network),
  };
}

/** Hand off a task from the machine called `from`, or with none from this server's own files. */
export async function startTraining(from = thisMachine): Promise<void> {
  const machine = from ? await machines.get(from) : undefined;
  const { folder, paths } =
    from === thisMachine ? await picked() : { folder: '/work/cache', paths: [] };
  const script = paths.find(path => path.endsWith('.py'));
  const program = script?.split('/').at(-1) ?? '';
  const defaults = machine ? {} : { image: 'host', queue: 'local' };
  let started: string | null = null;
  await showForm<Draft>({
    title: trans.__('Start training'),
    accept: trans.__('Start'),
    initial: { ...workDraft(), ...BLANK, ...defaults, kind: 'script', program, folder },
    fields: form => <Fields form={form} machine={machine} />,
    submit: async draft => {
      started = (await tasks.create({ ...toRequest(draft), machine: from })).name;
    },
  });
  if (started) {
    openTask(started);
  }
}
