import React from 'react';
import { groups } from '../api/compute';
import { storages } from '../api/library';
import { XzError } from '../api/request';
import type { Group } from '../api/types';
import { shelved } from '../team/owners';
import { trans } from '../text';
import { CheckField, Columns, Fold, SelectField, TextField } from '../ui/fields';
import { type Form, optional, showForm, words } from '../ui/form';
import { useChoices } from '../ui/view';

function toDraft(spec: Group['spec']) {
  return {
    name: spec?.name ?? '',
    kubeconfig: spec?.kubeconfig ?? '',
    context: '',
    namespace: '',
    selector: '',
    dedicated: false,
    storage: spec?.storage ?? '',
    registry: spec?.registry ?? '',
    base_image: spec?.base_image ?? '',
    share_claim: spec?.share_claim ?? '',
    cache_claim: spec?.cache_claim ?? '',
    data_cache_size: spec?.data_cache_size ?? '100GiB',
    prometheus: spec?.prometheus ?? '',
    storage_class: spec?.storage_class ?? '',
    pull_secrets: spec?.pull_secrets.join(' ') ?? '',
    tolerations: spec?.tolerations.join(' ') ?? '',
    start_timeout: spec?.start_timeout ?? '10m',
  };
}

type Draft = ReturnType<typeof toDraft>;

/** What cannot change once the group exists. */
function PlaceFields({ form }: { form: Form<Draft> }) {
  return (
    <>
      <Columns>
        <TextField label={trans.__('Name')} {...form.bind('name')} />
        <TextField
          label={trans.__('Context')}
          placeholder={trans.__('The current one')}
          {...form.bind('context')}
        />
        <TextField
          label={trans.__('Namespace')}
          placeholder={trans.__("The context's")}
          {...form.bind('namespace')}
        />
      </Columns>
      <TextField
        label={trans.__('Node labels')}
        help={trans.__('Such as pool=gpu')}
        placeholder={trans.__('All nodes')}
        {...form.bind('selector')}
      />
      <CheckField label={trans.__('Keep other work off these nodes')} {...form.bind('dedicated')} />
    </>
  );
}

function SettingFields({ form }: { form: Form<Draft> }) {
  const buckets = shelved(useChoices(storages.list), ({ kind, ref }) =>
    kind === 's3' ? [ref] : [],
  );
  return (
    <>
      <Columns>
        <SelectField
          label={trans.__('Storage')}
          help={trans.__('Code and output travel through it.')}
          choices={[['', trans.__('The default')], ...buckets]}
          {...form.bind('storage')}
        />
        <TextField
          label={trans.__('Registry')}
          placeholder="registry.example.com/team"
          {...form.bind('registry')}
        />
      </Columns>
      <Fold label={trans.__('Kubeconfig, images, claims and taints')}>
        <Columns>
          <TextField
            label={trans.__('Kubeconfig')}
            placeholder="~/.kube/config"
            {...form.bind('kubeconfig')}
          />
          <TextField label={trans.__('Start timeout')} {...form.bind('start_timeout')} />
        </Columns>
        <Columns>
          <TextField
            label={trans.__('Base image')}
            placeholder={trans.__('The official Python')}
            {...form.bind('base_image')}
          />
          <TextField label={trans.__('Pull secrets')} {...form.bind('pull_secrets')} />
        </Columns>
        <Columns>
          <TextField label={trans.__('Storage class')} {...form.bind('storage_class')} />
          <TextField label={trans.__('Claim for /work/share')} {...form.bind('share_claim')} />
        </Columns>
        <TextField
          label={trans.__('Tolerations')}
          placeholder="KEY=VALUE:NoSchedule"
          {...form.bind('tolerations')}
        />
      </Fold>
      <Fold label={trans.__('Cache of datasets, and GPU metrics')}>
        <Columns>
          <TextField label={trans.__('Claim for the cache')} {...form.bind('cache_claim')} />
          <TextField label={trans.__('Size of the cache')} {...form.bind('data_cache_size')} />
        </Columns>
        <TextField
          label="Prometheus"
          placeholder="http://prometheus:9090"
          {...form.bind('prometheus')}
        />
      </Fold>
    </>
  );
}

function settings(draft: Draft) {
  return {
    kubeconfig: optional(draft.kubeconfig),
    storage: optional(draft.storage),
    registry: optional(draft.registry),
    base_image: optional(draft.base_image),
    share_claim: optional(draft.share_claim),
    cache_claim: optional(draft.cache_claim),
    data_cache_size: draft.data_cache_size,
    prometheus: optional(draft.prometheus),
    storage_class: optional(draft.storage_class),
    pull_secrets: words(draft.pull_secrets),
    tolerations: words(draft.tolerations),
    start_timeout: draft.start_timeout,
  };
}

function labels(text: string): Record<string, string> {
  const pairs = words(text).map(word => word.split('='));
  if (pairs.some(pair => pair.length !== 2)) {
    throw new XzError(trans.__('Write each label as KEY=VALUE.'), 'bad_input', 'selector');
  }
  return Object.fromEntries(pairs as [string, string][]);
}

export function addGroup(): Promise<void> {
  return showForm({
    title: trans.__('Add a Kubernetes group'),
    accept: trans.__('Add'),
    initial: toDraft(null),
    fields: form => (
      <>
        <PlaceFields form={form} />
        <SettingFields form={form} />
      </>
    ),
    submit: (draft, submission) => {
      submission.report(trans.__('Checking the connection…'));
      return groups.create({
        ...settings(draft),
        name: draft.name.trim(),
        context: optional(draft.context),
        namespace: optional(draft.namespace),
        selector: labels(draft.selector),
        dedicated: draft.dedicated,
      });
    },
  });
}

export function editGroup({ name, spec }: Group): Promise<void> {
  return showForm({
    title: trans.__('Edit %1', name),
    accept: trans.__('Save'),
    initial: toDraft(spec),
    fields: form => <SettingFields form={form} />,
    submit: draft => groups.edit(name, settings(draft)),
  });
}
