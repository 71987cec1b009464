//! Integer arithmetic on the sizes of the free axes, as a manifest writes it.

use std::rc::Rc;

use super::Axis;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Expression {
    Number(i64),
    /// The size of the free axis with this index.
    Axis(usize),
    Apply(Operator, Rc<[Expression; 2]>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Operator {
    Add,
    Sub,
    Mul,
    /// Rounds down. The divisor is a positive number.
    Div,
    Min,
    Max,
}

use Expression::{Apply, Number};
use Operator::{Add, Div, Max, Min, Mul, Sub};

impl From<i64> for Expression {
    fn from(number: i64) -> Self {
        Number(number)
    }
}

impl Expression {
    /// Leaves out what changes nothing, such as adding 0.
    pub fn apply(&self, operator: Operator, other: impl Into<Self>) -> Self {
        match (self, operator, other.into()) {
            (_, Add | Sub, Number(0)) | (_, Mul | Div, Number(1)) => self.clone(),
            (Number(0), Add, other) | (Number(1), Mul, other) => other,
            (_, Add, Number(number)) if number < 0 => self.apply(Sub, -number),
            (_, Add, Apply(Sub, parts)) if matches!(parts[0], Number(_)) => self
                .apply(Add, parts[0].clone())
                .apply(Sub, parts[1].clone()),
            (_, _, other) => Apply(operator, Rc::new([self.clone(), other])),
        }
    }

    /// `self * factor + offset`.
    pub fn line(&self, factor: i64, offset: i64) -> Self {
        match factor {
            ..0 => Number(offset).apply(Sub, self.apply(Mul, -factor)),
            _ => self.apply(Mul, factor).apply(Add, offset),
        }
    }

    /// None on overflow.
    pub fn at(&self, point: &[usize]) -> Option<i64> {
        match self {
            Number(number) => Some(*number),
            Self::Axis(axis) => point[*axis].try_into().ok(),
            Apply(operator, operands) => {
                let (a, b) = (operands[0].at(point)?, operands[1].at(point)?);
                match operator {
                    Add => a.checked_add(b),
                    Sub => a.checked_sub(b),
                    Mul => a.checked_mul(b),
                    Div => a.checked_div_euclid(b),
                    Min => Some(a.min(b)),
                    Max => Some(a.max(b)),
                }
            }
        }
    }

    pub fn text(&self, axes: &[Axis]) -> String {
        let (operator, [a, b]) = match self {
            Number(number) => return number.to_string(),
            Self::Axis(axis) => return axes[*axis].name.clone(),
            Apply(operator, operands) => (operator, &**operands),
        };
        let sign = match operator {
            Min => return format!("min({}, {})", a.text(axes), b.text(axes)),
            Max => return format!("max({}, {})", a.text(axes), b.text(axes)),
            Add => '+',
            Sub => '-',
            Mul => '*',
            Div => '/',
        };
        let operand = |operand: &Self, least: u8| match operand.text(axes) {
            text if operand.precedence() < least => format!("({text})"),
            text => text,
        };
        let own = self.precedence();
        format!("{} {sign} {}", operand(a, own), operand(b, own + 1))
    }

    /// Whether it scales by a fraction that a float does not hold, such as 7 / 20.
    pub fn has_inexact_ratio(&self) -> bool {
        let Apply(operator, operands) = self else {
            return false;
        };
        let is_ratio = *operator == Div
            && operands[0].is_scaled()
            && matches!(operands[1], Number(divisor) if divisor.count_ones() > 1);
        is_ratio || operands.iter().any(Self::has_inexact_ratio)
    }

    fn is_scaled(&self) -> bool {
        match self {
            Apply(Add | Sub, operands) => operands[0].is_scaled(),
            other => matches!(other, Apply(Mul, _)),
        }
    }

    fn precedence(&self) -> u8 {
        match self {
            Apply(Add | Sub, _) => 0,
            Apply(Mul | Div, _) => 1,
            _ => 2,
        }
    }
}
