/** The sidebar's page on a team's hub: who is signed in, and the way to users, tokens and audit. */
import { URLExt } from '@jupyterlab/coreutils';
import React from 'react';
import { settings } from '../api/request';
import { backupAddress } from '../api/team';
import { onTeamPage, thisMachine } from '../place';
import { trans } from '../text';
import { ActionButton, LinkButton } from '../ui/buttons';
import { Card, Hint, Notice } from '../ui/parts';
import { openAudit } from './Audit';
import { me } from './me';
import { openTokens } from './Tokens';
import { describeRole, openUsers } from './Users';

function WayOut() {
  if (onTeamPage) {
    const signOut = () => location.assign(URLExt.join(settings.baseUrl, 'logout'));
    return <ActionButton label={trans.__('Sign out')} run={signOut} />;
  }
  return (
    <Notice level="info">
      {thisMachine
        ? trans.__('A machine acts for its owner, with no admin rights.')
        : trans.__('`jupyter xz logout` signs this computer out.')}
    </Notice>
  );
}

export function TeamPage() {
  const title = trans.__('Signed in as %1', me.name);
  return (
    <>
      <Card label={title}>
        <h4>{title}</h4>
        <Hint>{[describeRole(me), ...me.teams].join(' · ')}</Hint>
        <WayOut />
      </Card>
      <ActionButton label={trans.__('Users')} run={openUsers} />
      {!thisMachine && (
        <ActionButton label={trans.__('My tokens')} run={() => openTokens(me.name)} />
      )}
      <ActionButton label={trans.__('Audit trail')} run={openAudit} />
      {me.admin && (
        <>
          <LinkButton label={trans.__('Download a backup')} href={backupAddress()} />
          <Hint>{trans.__("A backup holds everyone's secrets and storage keys.")}</Hint>
        </>
      )}
    </>
  );
}
