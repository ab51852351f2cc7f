import type { Flavor, Queue } from '../api/types';
import { me } from '../team/me';
import { trans } from '../text';

export function describeResources({ cpu, memory, accelerators }: Omit<Flavor, 'name'>): string {
  const cards = Object.entries(accelerators).map(([resource, count]) => `${count} × ${resource}`);
  const parts = [cpu && trans._n('%1 CPU', '%1 CPUs', cpu), memory, ...cards];
  return parts.filter(Boolean).join(' · ') || trans.__('No limits');
}

export function describeQueue({ used, total, waiting }: Queue): string {
  const use =
    total === null
      ? trans._n('%1 node in use', '%1 nodes in use', used)
      : trans._n('%2 of %1 node in use', '%2 of %1 nodes in use', total, used);
  return waiting ? `${use} · ${trans.__('%1 waiting', waiting)}` : use;
}

/** Who may use a queue, unless everyone may. */
export function describeUsers({ group, users, teams }: Queue): string {
  if (me.team && group === 'local') {
    return trans.__('Admins only');
  }
  const names = [...users, ...teams.map(team => trans.__('team %1', team))];
  return names.length ? trans.__('For %1', names.join(', ')) : '';
}
