import { join } from 'shlex';
import { tasks } from '../api/tasks';
import type { Task } from '../api/types';
import { thisMachine } from '../place';
import { trans } from '../text';
import type { Action } from '../ui/buttons';
import { confirm } from '../ui/form';
import { closeTab } from '../ui/tabs';
import { confirmDeletion } from '../work/deletion';
import { compare } from './Comparison';
import { startTraining } from './form';
import { openTensorBoard } from './TensorBoard';

export function isFinished({ state }: Task): boolean {
  return ['stopped', 'succeeded', 'failed', 'expired'].includes(state);
}

/** Why it is in its state, after its place if it waits for one. */
export function reasonOf({ place, reason }: Task): string {
  return [place && trans.__('Number %1 in its queue', place), reason].filter(Boolean).join('. ');
}

export function commandLine({ spec: { program } }: Task): string {
  const { kind, target, args } = program;
  return kind === 'shell' ? target : join([...(kind === 'module' ? ['-m'] : []), target, ...args]);
}

type Actions = 'stop' | 'start' | 'resubmit' | 'tensorboard' | 'compare' | 'archive' | 'delete';

export function taskActions(task: Task): Record<Actions, Action> {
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
    resubmit: { label: trans.__('Resubmit…'), run: () => startTraining(thisMachine, task) },
    tensorboard: { label: 'TensorBoard', run: () => openTensorBoard(name) },
    compare: { label: trans.__('Compare'), run: () => compare(name) },
    archive: {
      label: task.archived ? trans.__('Unarchive') : trans.__('Archive'),
      run: () => tasks.archive(name, !task.archived),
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
          async force => {
            await tasks.delete(name, force);
            closeTab('tensorboard', name);
            closeTab('task', name);
          },
        ),
    },
  };
}
