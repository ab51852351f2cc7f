import { join } from 'shlex';
import { tasks } from '../api/tasks';
import type { Task } from '../api/types';
import { trans } from '../text';
import type { Action } from '../ui/buttons';
import { confirm } from '../ui/form';
import { closeTab } from '../ui/tabs';
import { confirmDeletion } from '../work/deletion';

export function isFinished({ state }: Task): boolean {
  return ['stopped', 'succeeded', 'failed', 'expired'].includes(state);
}

export function commandLine({ spec: { program } }: Task): string {
  const { kind, target, args } = program;
  return kind === 'shell' ? target : join([...(kind === 'module' ? ['-m'] : []), target, ...args]);
}

export function taskActions(task: Task): Record<'stop' | 'start' | 'delete', Action> {
  const { name } = task;
  return {
    stop: {
      label: trans.__('Stop'),
      disabled: isFinished(task) || task.state === 'stopping',
      run: () =>
        confirm(
          trans.__('Stop the task %1', name),
          trans.__('Stop'),
          trans.__(
            'Its processes get %1 to save. The output is kept, and you can start it again.',
            task.spec.grace,
          ),
          () => tasks.stop(name),
        ),
    },
    start: {
      label: trans.__('Start again'),
      disabled: !isFinished(task),
      run: () => tasks.start(name),
    },
    delete: {
      label: trans.__('Delete'),
      disabled: !isFinished(task),
      run: () =>
        confirmDeletion(
          task,
          task.model
            ? trans.__('Its logs and output folder are deleted. The model %1 stays.', task.model)
            : trans.__('Its logs and output folder, with any checkpoints, are deleted.'),
          force => tasks.delete(name, force).then(() => closeTab('task', name)),
        ),
    },
  };
}
