//! Arithmetic with scalars, and reductions.

use super::Lowering;
use super::constants::literal;
use crate::element::Element;
use crate::error::Result;
use crate::manifest::{self, Value};
use crate::sizes::zip;
use crate::trace::Scalar;
use crate::trace::merge::Node;

impl Lowering<'_> {
    pub(super) fn with_scalar(&mut self, name: &str, node: &Node) -> Result<Value> {
        let element = self.nodes[node.inputs[0]].element;
        let written = self.operand(name, &node.scalars[0], element, node)?;
        Ok(self.manifest.add(written.input("x", &self.x(node))))
    }

    pub(super) fn mask_fill(&mut self, node: &Node) -> Result<Value> {
        let written = self.operand("where", &node.scalars[0], node.element, node)?;
        let written = self.wire(written, &["x", "mask"], &node.inputs);
        Ok(self.manifest.add(written))
    }

    pub(super) fn clamp(&mut self, sides: &[&str], node: &Node) -> Result<Value> {
        let limits = sides.iter().zip(&node.scalars);
        let attributes = (limits.clone())
            .map(|(side, limit)| Some(format!("{side}: {}", literal(limit, node.element)?)))
            .collect::<Option<Vec<_>>>();
        let mut value = self.x(node);
        if let Some(attributes) = attributes {
            return Ok(self.apply(format!("clamp {{ {} }}", attributes.join(" ")), &value));
        }
        for (&side, limit) in limits {
            let name = if side == "min" {
                "max_pair"
            } else {
                "min_pair"
            };
            let written = self.operand(name, limit, node.element, node)?;
            value = self.manifest.add(written.input("x", &value));
        }
        Ok(value)
    }

    /// The op `name`, with a scalar as its second operand.
    pub(super) fn operand(
        &mut self,
        name: &str,
        values: &[Scalar],
        element: Element,
        node: &Node,
    ) -> Result<manifest::Node> {
        Ok(match literal(values, element) {
            Some(scalar) => manifest::Node::new(format!("{name} {{ scalar: {scalar} }}")),
            None => {
                let other = self.scalar(values, element, node)?;
                manifest::Node::new(format!("{name} {{}}")).input("other", &other)
            }
        })
    }

    pub(super) fn along(&mut self, name: &str, dim: usize, node: &Node) -> Value {
        let x = self.x(node);
        let (name, x) = match name {
            "softmin" => ("softmax", self.apply("neg {}", &x)),
            _ => (name, x),
        };
        self.apply(format!("{name} {{ dim: {dim} }}"), &x)
    }

    pub(super) fn reduce(
        &mut self,
        name: &str,
        axes: Option<&[usize]>,
        node: &Node,
    ) -> Result<Value> {
        let x = &self.nodes[node.inputs[0]];
        let mut value = self.x(node);
        if axes.is_none() && x.shape.len() > 1 {
            value = self.apply("flatten { start_dim: 0 }", &value);
        }
        let is_integer_mean = name == "mean_dim" && x.element != Element::F32;
        let name = match name {
            "max_abs_dim" => {
                value = self.apply("abs {}", &value);
                "max_dim"
            }
            "any_dim" | "all_dim" if x.element != Element::Bool => {
                value = self.cast(&value, Element::Bool);
                name
            }
            _ if is_integer_mean => "sum_dim",
            _ => name,
        };
        for dim in axes.unwrap_or(&[0]) {
            value = self.apply(format!("{name} {{ dim: {dim} }}"), &value);
        }
        if is_integer_mean {
            let sizes = x.shape.iter().enumerate();
            let reduced = sizes.filter(|(dim, _)| axes.is_none_or(|axes| axes.contains(dim)));
            let ones = vec![1; self.points.len()];
            let counts = reduced.fold(ones, |count, (_, size)| {
                zip(&count, size, i64::saturating_mul)
            });
            let counts: Vec<_> = counts.into_iter().map(Scalar::Integer).collect();
            let written = self.operand("int_div", &counts, x.element, node)?;
            value = self.manifest.add(written.input("x", &value));
        }
        Ok(value)
    }
}
