import React from 'react';
import { storages } from '../api/library';
import type { Schemas } from '../api/types';
import { me } from '../team/me';
import { trans } from '../text';
import {
  CheckField,
  type Choice,
  Columns,
  Field,
  Fold,
  SelectField,
  TextField,
} from '../ui/fields';
import { type Form, optional, showForm } from '../ui/form';

const BLANK = {
  name: '',
  url: '',
  default: false,
  endpoint: '',
  region: '',
  addressing: 'auto' as Schemas['StorageSpec']['addressing'],
  ca_certificate: '',
  login: 'keys',
  keys: '',
  secret: '',
  token: '',
  profile: '',
};
type Draft = typeof BLANK;

const isDirectory = (draft: Draft) => /^(\/|pvc:)/i.test(draft.url.trim());

function BucketFields({ form }: { form: Form<Draft> }) {
  const certificate = form.bind('ca_certificate');
  const { login } = form.draft;
  const profile: Choice[] = me.admin ? [['profile', trans.__('An AWS profile')]] : [];
  return (
    <>
      <Columns>
        <TextField
          label={trans.__('Endpoint')}
          placeholder={trans.__('Amazon S3')}
          {...form.bind('endpoint')}
        />
        <SelectField
          label={trans.__('Sign in with')}
          choices={[
            ['keys', trans.__('Keys')],
            ...profile,
            ['anonymous', trans.__('Nothing (public bucket)')],
          ]}
          {...form.bind('login')}
        />
      </Columns>
      {login === 'keys' && (
        <Columns>
          <TextField label={trans.__('Access key ID')} {...form.bind('keys')} />
          <TextField secret label={trans.__('Secret access key')} {...form.bind('secret')} />
        </Columns>
      )}
      {login === 'profile' && <TextField label={trans.__('Profile')} {...form.bind('profile')} />}
      <Fold label={trans.__('Region, addressing and certificate')}>
        <Columns>
          <TextField label={trans.__('Region')} {...form.bind('region')} />
          <SelectField
            label={trans.__('Addressing')}
            choices={[
              ['auto', trans.__('Automatic')],
              ['path', trans.__('By path')],
              ['virtual', trans.__('By host name')],
            ]}
            {...form.bind('addressing')}
          />
        </Columns>
        {login === 'keys' && (
          <TextField secret label={trans.__('Session token')} {...form.bind('token')} />
        )}
        <Field label={trans.__('CA certificate (PEM)')} invalid={certificate.invalid}>
          {control => (
            <textarea
              {...control}
              rows={3}
              spellCheck={false}
              value={certificate.value}
              onChange={event => certificate.onChange(event.target.value)}
            />
          )}
        </Field>
      </Fold>
    </>
  );
}

function bucketRequest(draft: Draft): Partial<Schemas['StorageSpec']> {
  const keys = {
    access_key_id: draft.keys,
    secret_access_key: draft.secret,
    session_token: optional(draft.token),
  };
  return {
    endpoint: optional(draft.endpoint),
    region: optional(draft.region),
    addressing: draft.addressing,
    ca_certificate: optional(draft.ca_certificate),
    keys: draft.login === 'keys' && (draft.keys || draft.secret) ? keys : null,
    profile: draft.login === 'profile' ? optional(draft.profile) : null,
    anonymous: draft.login === 'anonymous',
  };
}

export function addStorage(): Promise<void> {
  return showForm({
    title: trans.__('Add a storage'),
    accept: trans.__('Add'),
    initial: BLANK,
    fields: form => (
      <>
        <TextField label={trans.__('Name')} {...form.bind('name')} />
        <TextField
          label={trans.__('Location')}
          help={
            me.admin
              ? trans.__('s3://BUCKET/PREFIX, pvc://CLAIM, or the absolute path of a directory')
              : 's3://BUCKET/PREFIX'
          }
          {...form.bind('url')}
        />
        {!isDirectory(form.draft) && <BucketFields form={form} />}
        <CheckField label={trans.__('Keep new assets here by default')} {...form.bind('default')} />
      </>
    ),
    submit: (draft, submission) => {
      submission.report(trans.__('Checking the connection…'));
      return storages.create({
        name: draft.name.trim(),
        url: draft.url.trim(),
        default: draft.default,
        ...(isDirectory(draft) ? {} : bucketRequest(draft)),
      });
    },
  });
}
