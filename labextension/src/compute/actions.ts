import { flavors, groups, queues } from '../api/compute';
import { me } from '../team/me';
import { trans } from '../text';
import type { Action } from '../ui/buttons';
import { confirm } from '../ui/form';
import { closeTab } from '../ui/tabs';

const APIS = { queue: queues, flavor: flavors, group: groups };
export type ComputeKind = keyof typeof APIS;

export function deletion(kind: ComputeKind, name: string): Action {
  const loss =
    kind === 'group'
      ? trans.__('The hub will forget this group. The cluster itself stays as it is.')
      : trans.__('New machines and tasks will not be able to use %1.', name);
  const remove = async () => {
    await APIS[kind].delete(name);
    closeTab(kind, name);
  };
  return {
    label: trans.__('Delete'),
    hidden: !me.admin,
    disabled: kind !== 'flavor' && name === 'local',
    run: () => confirm(trans.__('Delete %1', name), trans.__('Delete'), loss, remove),
  };
}
