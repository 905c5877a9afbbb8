//! A task's request to start further tasks, in either dialect.

use slurmd_wire::Text;
use slurmd_wire::pmi2::{Pair, Spawn, SpawnProgram};

use super::dialect::Command;

/// Fields in the order in which they were sent. PMI-2 repeats their names for each program.
struct Fields<'a>(&'a [Pair]);

impl Fields<'_> {
    fn text(&mut self, key: &str) -> Option<Text> {
        let (field, rest) = self.0.split_first().filter(|(field, _)| field.key == key)?;
        self.0 = rest;
        Some(field.value.clone())
    }

    fn number(&mut self, key: &str) -> Option<u32> {
        self.text(key)?.to_str()?.parse().ok()
    }

    fn pairs(&mut self, count: u32, key: &str, value: &str) -> Option<Vec<Pair>> {
        let pair = |n| {
            Some(Pair {
                key: self.text(&format!("{key}{n}"))?,
                value: self.text(&format!("{value}{n}"))?,
            })
        };
        (0..count).map(pair).collect()
    }

    fn program(&mut self) -> Option<SpawnProgram> {
        let (program, tasks) = (self.text("subcmd")?, self.number("maxprocs")?);
        let arguments = (0..self.number("argc")?).map(|n| self.text(&format!("argv{n}")));
        let arguments = arguments.collect::<Option<_>>()?;
        let count = self.number("infokeycount").unwrap_or(0);
        Some(SpawnProgram {
            program,
            tasks,
            arguments,
            info: self.pairs(count, "infokey", "infoval")?,
        })
    }
}

pub fn from_pmi2(command: &Command) -> Option<Spawn> {
    let start = command.fields.iter().position(|field| field.key == "ncmds")?;
    let mut fields = Fields(&command.fields[start..]);
    let (programs, presets) = (fields.number("ncmds")?, fields.number("preputcount")?);
    let presets = fields.pairs(presets, "ppkey", "ppval")?;
    let programs: Vec<_> = (0..programs).map(|_| fields.program()).collect::<Option<_>>()?;
    (!programs.is_empty()).then(|| Spawn { presets, programs, ..Spawn::default() })
}

/// PMI-1 sends one command for each program, with its fields in any order.
pub fn from_pmi1(commands: &[Command]) -> Option<Spawn> {
    // No list is searched once for each of its items.
    let numbered = |command: &Command, count: &str, stem: &str| {
        let item = |field: &Pair| {
            let number: u32 = field.key.to_str()?.strip_prefix(stem)?.parse().ok()?;
            Some((number, field.value.clone()))
        };
        let mut items: Vec<_> = command.fields.iter().filter_map(item).collect();
        items.sort();
        (items.len() == command.number(count).unwrap_or(0) as usize)
            .then(|| items.into_iter().map(|(_, text)| text).collect::<Vec<_>>())
    };
    let pairs = |command: &Command, stem: &str| {
        let list = |part| numbered(command, &format!("{stem}_num"), &format!("{stem}_{part}_"));
        let pair = |(key, value)| Pair { key, value };
        Some(list("key")?.into_iter().zip(list("val")?).map(pair).collect())
    };
    let program = |command: &Command| {
        Some(SpawnProgram {
            program: command.get("execname")?.clone(),
            tasks: command.number("nprocs")?,
            arguments: numbered(command, "argcnt", "arg")?,
            info: pairs(command, "info")?,
        })
    };
    Some(Spawn {
        presets: pairs(commands.first()?, "preput")?,
        programs: commands.iter().map(program).collect::<Option<_>>()?,
        ..Spawn::default()
    })
}

#[cfg(test)]
mod tests {
    use super::super::dialect::{Dialect, tests::read};
    use super::*;

    fn pmi2(text: &str) -> Option<Spawn> {
        from_pmi2(&read(Dialect::Two, format!("{:<6}{text}", text.len()).as_bytes()).unwrap())
    }

    fn pmi1(programs: &[&str]) -> Option<Spawn> {
        let text = |fields: &str| format!("mcmd=spawn {fields} endcmd ").replace(' ', "\n");
        let command = |fields: &&str| read(Dialect::One, text(fields).as_bytes()).unwrap();
        from_pmi1(&programs.iter().map(command).collect::<Vec<_>>())
    }

    #[test]
    fn both_dialects_say_the_same() {
        let pair = |key: &str, value: &str| vec![Pair { key: key.into(), value: value.into() }];
        let programs = vec![
            SpawnProgram {
                program: "a".into(),
                tasks: 2,
                arguments: vec!["x".into(), "y".into()],
                info: vec![],
            },
            SpawnProgram {
                program: "b".into(),
                tasks: 1,
                arguments: vec![],
                info: pair("host", "n1"),
            },
        ];
        let expected = Some(Spawn { presets: pair("k", "v"), programs, ..Spawn::default() });
        let two = "cmd=spawn;ncmds=2;preputcount=1;ppkey0=k;ppval0=v;subcmd=a;maxprocs=2;argc=2;argv0=x;\
                   argv1=y;subcmd=b;maxprocs=1;argc=0;infokeycount=1;infokey0=host;infoval0=n1;";
        assert_eq!(pmi2(two), expected);
        let one = [
            "nprocs=2 execname=a arg2=y arg1=x argcnt=2 preput_num=1 preput_key_0=k preput_val_0=v",
            "nprocs=1 execname=b argcnt=0 info_num=1 info_key_0=host info_val_0=n1",
        ];
        assert_eq!(pmi1(&one), expected);
    }

    #[test]
    fn a_false_count_is_refused() {
        assert_eq!(pmi2("cmd=spawn;ncmds=0;preputcount=0;"), None);
        assert_eq!(
            pmi2("cmd=spawn;ncmds=4000000000;preputcount=0;subcmd=a;maxprocs=1;argc=0;"),
            None
        );
        assert_eq!(pmi1(&["nprocs=1 execname=a argcnt=4000000000 arg1=x"]), None);
    }
}
