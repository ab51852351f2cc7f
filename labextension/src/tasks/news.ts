/** Notifications when a task ends or recovers. It asks the hub only while a task is active. */
import { Notification } from '@jupyterlab/apputils';
import { Poll } from '@lumino/polling';
import { XzError } from '../api/request';
import { tasks } from '../api/tasks';
import type { Task } from '../api/types';
import { isMine, me, refreshMe } from '../team/me';
import { trans } from '../text';
import { isFinished } from './actions';
import { openTask } from './TaskView';

/** My active tasks, each with the last attempt that was seen to run. */
const watched = new Map<string, number | undefined>();
let wanted = false;

function tell(task: Task, ran?: number): void {
  const { name, state, attempt, reason } = task;
  const show = (message: string, level: Notification.TypeOptions) =>
    Notification.emit(message, level, {
      autoClose: level === 'error' ? 30_000 : 8000,
      actions: [{ label: trans.__('Show'), callback: () => openTask(name) }],
    });
  if (state === 'succeeded') {
    show(trans.__('%1 succeeded', name), 'success');
  } else if (state === 'failed') {
    show(`${trans.__('%1 failed', name)}\n${reason}`, 'error');
  } else if (state === 'expired') {
    show(trans.__('%1 reached its time limit', name), 'warning');
  } else if (state === 'stopped') {
    show(trans.__('%1 stopped', name), 'info');
  } else if (state === 'running' && ran !== undefined && attempt > ran) {
    show(trans.__('%1 recovered, and runs as attempt %2', name, attempt), 'info');
  }
}

function note(task: Task): void {
  const ran = watched.get(task.name);
  tell(task, ran);
  if (isFinished(task)) {
    watched.delete(task.name);
  } else {
    watched.set(task.name, task.state === 'running' ? task.attempt : ran);
  }
}

async function look(): Promise<void> {
  wanted = false;
  const { team, name: owner } = me.name ? me : await refreshMe();
  const active = await tasks.list({ which: 'active', owner: team ? owner : null });
  active.forEach(note);
  for (const name of [...watched.keys()].filter(key => active.every(task => task.name !== key))) {
    await tasks.get(name).then(note, (error: unknown) => {
      if (error instanceof XzError && error.code === 'not_found') {
        watched.delete(name);
      }
    });
  }
}

let looking: Promise<void> | undefined;
const poll = new Poll({
  name: 'jupyter-xz:news',
  auto: false,
  frequency: { interval: 3000, backoff: true, max: 30_000 },
  standby: 'when-hidden',
  factory: async () => {
    if (wanted || watched.size) {
      await (looking ??= look().finally(() => (looking = undefined)));
    }
  },
});

/** Call it when a task may have been started. `seen` are tasks that the caller has listed. */
export function watchTasks(seen?: Task[]): void {
  if (!seen || seen.some(task => isMine(task) && !isFinished(task) && !watched.has(task.name))) {
    wanted = true;
    void poll.refresh();
  }
}
