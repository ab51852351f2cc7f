// Check that each translation has exactly the messages that the source uses, with their %N.
import { readdirSync, readFileSync } from 'node:fs';
import process from 'node:process';
import ts from 'typescript';

// How many forms each needs. JupyterLab takes a plural only with two, even where they are the same.
const used = new Map();
const problems = [];

for (const name of readdirSync('labextension/src', { recursive: true })) {
  if (/\.tsx?$/.test(name)) {
    const text = readFileSync(`labextension/src/${name}`, 'utf8');
    const visit = node => {
      if (ts.isCallExpression(node) && /^trans\._[_n]$/.test(node.expression.getText())) {
        used.set(node.arguments[0].text, node.expression.name.text === '_n' ? 2 : 1);
      }
      node.forEachChild(visit);
    };
    visit(ts.createSourceFile(name, text, ts.ScriptTarget.Latest, true));
  }
}

const places = text => new Set(text.match(/%\d/g));
for (const locale of readdirSync('jupyter_xz/locale')) {
  const file = `jupyter_xz/locale/${locale}/LC_MESSAGES/jupyter_xz.json`;
  const messages = JSON.parse(readFileSync(file, 'utf8'));
  for (const id of new Set([...used.keys(), ...Object.keys(messages).filter(Boolean)])) {
    const given = messages[id] && places(messages[id][0]);
    if (!used.has(id) || !given) {
      problems.push(`${locale} ${given ? 'has no use for' : 'lacks'}: ${id}\n`);
    } else if (Math.min(messages[id].length, 2) !== used.get(id)) {
      problems.push(`${locale} has the wrong number of forms of: ${id}\n`);
    } else if ([...places(id)].some(place => !given.has(place))) {
      problems.push(`${locale} drops a value of: ${id}\n`);
    }
  }
}
process.stderr.write(problems.join(''));
process.exitCode = problems.length ? 1 : 0;
