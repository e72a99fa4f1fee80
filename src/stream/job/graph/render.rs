//! A graph for people to read.

use std::fmt::Write;

use super::Graph;

impl Graph {
    /// One numbered line for each step, with the numbers of its inputs.
    pub fn text(&self) -> String {
        let mut text = String::new();
        for (number, node) in (1..).zip(&self.nodes) {
            let inputs = Vec::from_iter(node.inputs.iter().map(|input| (input + 1).to_string()));
            let arrow = if inputs.is_empty() { "" } else { " <- " };
            writeln!(
                text,
                "{number}. {}{arrow}{}",
                node.text.escape_debug(),
                inputs.join(", ")
            )
            .ok();
        }
        text
    }

    pub fn mermaid(&self) -> String {
        let mut text = String::from("flowchart TD\n");
        for (number, node) in (1..).zip(&self.nodes) {
            // Entity codes keep a name from being read as Mermaid, Markdown or HTML.
            let label = String::from_iter(node.text.chars().map(|c| match c {
                c if c.is_alphanumeric() || " .,:-_".contains(c) => c.to_string(),
                c => format!("#{};", u32::from(c)),
            }));
            writeln!(text, "    n{number}[\"{label}\"]").ok();
            for input in &node.inputs {
                writeln!(text, "    n{} --> n{number}", input + 1).ok();
            }
        }
        text
    }
}
