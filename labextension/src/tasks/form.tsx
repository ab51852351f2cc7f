import React from 'react';
import { machines } from '../api/machines';
import { tasks } from '../api/tasks';
import type { Machine, Task } from '../api/types';
import { FlavorField, QueueField } from '../compute/forms';
import { picked, scriptsIn, thisMachine } from '../place';
import { trans } from '../text';
import { CheckField, type Choice, Columns, Fold, SelectField, TextField } from '../ui/fields';
import { type Form, showForm } from '../ui/form';
import { Facts, Notice } from '../ui/parts';
import { useAnswer, useChoices } from '../ui/view';
import { ImageField } from '../work/draft';
import { workFacts } from '../work/facts';
import { MountsField } from '../work/mounts';
import { VariablesField } from '../work/variables';
import { type Draft, taskDraft, toRequest } from './draft';
import { openTask } from './TaskView';

const OFFERED = 50;

interface Part {
  form: Form<Draft>;
  earlier: Task[];
}

/** The archived ones first, then the newest. */
async function listEarlier(): Promise<Task[]> {
  const [pinned, recent] = await Promise.all([
    tasks.list({ which: 'archived', limit: OFFERED }),
    tasks.list({ limit: OFFERED }),
  ]);
  return [...pinned, ...recent.filter(task => !task.archived)];
}

function EarlierField({ form, earlier }: Part) {
  const fill = (name: string) => {
    const draft = taskDraft(earlier.find(task => task.name === name));
    for (const key of name ? (Object.keys(draft) as (keyof Draft)[]) : ['like' as const]) {
      form.bind(key).onChange(draft[key]);
    }
  };
  const names = earlier.map(({ name, archived }): Choice => [name, archived ? `★ ${name}` : name]);
  return (
    <SelectField
      label={trans.__('Fill in from an earlier task')}
      choices={[['', trans.__('None')], ...names]}
      value={form.draft.like}
      onChange={fill}
    />
  );
}

function ProgramFields({ form, earlier, here }: Part & { here: boolean }) {
  const { kind, folder, like } = form.draft;
  const listed = here && kind === 'script' && folder;
  const files = useAnswer(async () => (listed ? scriptsIn(folder) : []), String(listed)).value;
  const recent = earlier.map(task => task.spec.program).filter(program => program.kind === kind);
  const suggestions = [...(files ?? []), ...recent.map(program => program.target)];
  const kinds = {
    script: { label: trans.__('Script'), placeholder: 'train.py' },
    module: { label: trans.__('Module'), placeholder: 'package.train' },
    shell: { label: trans.__('Shell command'), placeholder: 'torchrun train.py' },
  };
  const choices = Object.entries(kinds).map(([key, { label }]) => [key, label]);
  return (
    <>
      <TextField {...kinds[kind]} suggestions={suggestions} {...form.bind('program')} />
      <Columns>
        <SelectField
          label={trans.__('Run as')}
          choices={choices as Choice<typeof kind>[]}
          {...form.bind('kind')}
        />
        <SelectField
          label={trans.__('Framework')}
          choices={[
            ['pytorch', 'PyTorch'],
            ['deepspeed', 'DeepSpeed'],
            ['megatron', 'Megatron'],
            ['mpi', 'MPI'],
            ['tensorflow', 'TensorFlow'],
          ]}
          {...form.bind('framework')}
        />
      </Columns>
      {kind !== 'shell' && (
        <TextField label={trans.__('Arguments')} placeholder="--lr 3e-4" {...form.bind('args')} />
      )}
      <TextField
        label={trans.__('Working folder')}
        help={trans.__('The task runs in a copy of it, less what .gitignore and .xzignore name.')}
        placeholder={like && trans.__('The files that %1 began with', like)}
        {...form.bind('folder')}
      />
    </>
  );
}

function CacheFields({ form }: { form: Form<Draft> }) {
  const modes = form.draft.mounts.map(mount => mount.mode);
  return (
    <>
      {(modes.includes('cache') || modes.includes('unpack')) && (
        <CheckField label={trans.__('Update the cache first')} {...form.bind('refresh_cache')} />
      )}
      {modes.includes('unpack') && (
        <TextField
          label={trans.__('Encoding of names in zip files')}
          help={trans.__('For zip files made on Windows, such as gbk for Chinese')}
          suggestions={['gbk', 'big5', 'shift_jis', 'cp949', 'cp850']}
          {...form.bind('zip_encoding')}
        />
      )}
    </>
  );
}

function RecoveryFields({ form, earlier }: Part) {
  const ended = earlier.filter(task => task.finished_at).map(({ name }): Choice => [name, name]);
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
          choices={[['', none], ...ended]}
          {...form.bind('resume')}
        />
      </Columns>
      <Columns>
        <TextField
          label={trans.__('Output also at')}
          placeholder="/opt/ml/output"
          {...form.bind('output_path')}
        />
        <TextField
          label={trans.__('Log folder')}
          placeholder="/work/output/logs"
          {...form.bind('log_dir')}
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
  const earlier = useChoices(listEarlier);
  return (
    <>
      {earlier.length > 0 && <EarlierField form={form} earlier={earlier} />}
      <ProgramFields form={form} earlier={earlier} here={(machine?.name ?? null) === thisMachine} />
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
      {machine && !form.draft.like && (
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
        <CacheFields form={form} />
        <VariablesField {...form.bind('env')} />
        <VariablesField secret {...form.bind('secrets')} />
      </Fold>
      <Fold label={trans.__('Output and recovery')}>
        <RecoveryFields form={form} earlier={earlier} />
      </Fold>
      <Fold label={trans.__('Priority, ports and placement on a cluster')}>
        <PlacementFields form={form} />
      </Fold>
    </>
  );
}

/** Hand off a task from the machine called `from`, or with none from this server's own files. */
export async function startTraining(from = thisMachine, like?: Task): Promise<void> {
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
    initial: like ? taskDraft(like) : { ...taskDraft(), ...defaults, program, folder },
    fields: form => <Fields form={form} machine={machine} />,
    submit: async draft => {
      const request = toRequest(draft);
      const machine = request.folder === null ? null : from;
      const send = draft.like ? tasks.resubmit.bind(null, draft.like) : tasks.create;
      started = (await send({ ...request, machine })).name;
    },
  });
  if (started) {
    openTask(started);
  }
}
