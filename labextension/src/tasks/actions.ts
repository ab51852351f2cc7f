import { join } from 'shlex';
import { tasks } from '../api/tasks';
import type { Task } from '../api/types';
import { thisMachine } from '../place';
import { mayManage, mayWrite } from '../team/me';
import { shareAction } from '../team/share';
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

type Actions =
  'stop' | 'start' | 'resubmit' | 'tensorboard' | 'compare' | 'share' | 'archive' | 'delete';

export function taskActions(task: Task): Record<Actions, Action> {
  const { ref } = task;
  const hidden = !mayWrite(task);
  return {
    stop: {
      label: trans.__('Stop'),
      hidden,
      disabled: isFinished(task) || task.state === 'stopping',
      run: () =>
        confirm(
          trans.__('Stop the task %1', ref),
          trans.__('Stop'),
          trans.__(
            'Its processes get %1 to save. The output is kept, and you can start it again.',
            task.spec.grace,
          ),
          () => tasks.stop(ref),
        ),
    },
    start: {
      label: trans.__('Start again'),
      hidden,
      disabled: !isFinished(task),
      run: () => tasks.start(ref),
    },
    resubmit: { label: trans.__('Resubmit…'), run: () => startTraining(thisMachine, task) },
    tensorboard: { label: 'TensorBoard', run: () => openTensorBoard(ref) },
    compare: { label: trans.__('Compare'), run: () => compare(ref) },
    share: shareAction('task', task),
    archive: {
      label: task.archived ? trans.__('Unarchive') : trans.__('Archive'),
      hidden,
      run: () => tasks.archive(ref, !task.archived),
    },
    delete: {
      label: trans.__('Delete'),
      hidden: !mayManage(task),
      disabled: !isFinished(task),
      run: () =>
        confirmDeletion(
          task,
          task.model
            ? trans.__('Its logs and output folder are deleted. The model %1 stays.', task.model)
            : trans.__('Its logs and output folder, with any checkpoints, are deleted.'),
          async force => {
            await tasks.delete(ref, force);
            closeTab('tensorboard', ref);
            closeTab('task', ref);
          },
        ),
    },
  };
}
