use clap::CommandFactory;

use super::*;

/// Checks the examples of every command below this one, and returns how many commands there are.
fn check_examples(parent: &clap::Command, path: &[&str]) -> usize {
    let check = |command: &clap::Command| {
        let path = [path, &[command.get_name()]].concat();
        let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        let examples: Vec<_> = help.lines().skip_while(|line| !line.starts_with("Example")).skip(1).collect();
        assert!(!examples.is_empty(), "{path:?} has no example");
        for example in examples {
            // What `kubectl exec` and the shell's redirection take is not ours to parse.
            let ours = example.rsplit(" -- ").next().unwrap().split(" > ").next().unwrap();
            let words: Vec<_> = ours.split_whitespace().collect();
            assert!(words.starts_with(&path), "{path:?} shows another command: {example}");
            if let Err(error) = Cli::try_parse_from(words) {
                panic!("{example}\n{error}");
            }
        }
        1 + check_examples(command, &path)
    };
    parent.get_subcommands().map(check).sum()
}

#[test]
fn every_command_has_examples_that_parse() {
    let root = Cli::command();
    assert!(check_examples(&root, &["backstop"]) > root.get_subcommands().count());
}
