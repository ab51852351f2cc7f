import type { components } from './schema';

export type Schemas = components['schemas'];

export type Asset = Schemas['Asset'];
export type AssetKind = Asset['kind'];
export type Event = Schemas['Event'];
export type Flavor = Schemas['Flavor'];
export type Group = Schemas['Group'];
export type LogLine = Schemas['LogLine'];
export type Machine = Schemas['Machine'];
export type MachineSpec = Machine['spec'];
export type Mount = Schemas['Mount'];
export type Owned = Pick<Machine, 'owner' | 'ref' | 'rights'>;
export type Queue = Schemas['Queue'];
export type Save = Schemas['Save'];
export type Sharing = Schemas['Sharing'];
export type Storage = Schemas['Storage'];
export type SyncStatus = Schemas['SyncStatus'];
export type Task = Schemas['Task'];
export type TaskSpec = Task['spec'];
export type Token = Schemas['Token'];
export type User = Schemas['UserSpec'];
