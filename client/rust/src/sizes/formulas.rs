//! Finds the formula of a number that changes from trace to trace.
//!
//! A formula is built from the free axes and from the sizes of earlier tensors, as the number was
//! in `forward`. It must give the number in every trace.

use std::collections::HashSet;

use super::expression::Expression;
use super::expression::Operator::{Add, Div, Max, Min, Mul, Sub};
use super::{Axis, Point, Series, fixed, zip};

/// The most factors in a product of sizes, beyond the last.
const FACTORS: usize = 3;
/// The greatest `a` in `(a * size + b) / d`, as in a scale of 15 / 16.
const NUMERATOR: i64 = 16;
/// How many sizes of each axis are searched for one at which two formulas disagree.
const RIVALS_COMPARED: usize = 1 << 14;
/// How many steps of a fraction of a size are traced, along each axis.
const EDGES: usize = 512;
/// The search's own arithmetic could overflow on larger numbers.
const LARGEST: u64 = 1 << 56;
/// A few roundings of an f32, since `forward` may compute a scalar in either precision.
const ROUNDING: f64 = 5e-7;

/// A size with a formula.
struct Known {
    expression: Expression,
    series: Series,
    /// The traces, from that in which it is least to that in which it is greatest.
    order: Vec<usize>,
}

impl Known {
    fn ends(&self) -> [usize; 2] {
        [self.order[0], self.order[self.order.len() - 1]]
    }
}

/// `factor * function(size)`.
pub(crate) struct Real {
    pub size: Expression,
    /// Kiln's ops, to be applied in this order.
    pub function: &'static [&'static str],
    pub factor: f64,
}

type Function = (&'static [&'static str], fn(f64) -> f64);

const FUNCTIONS: [Function; 6] = [
    (&[], |x| x),
    (&["recip"], f64::recip),
    (&["sqrt"], f64::sqrt),
    (&["sqrt", "recip"], |x| x.sqrt().recip()),
    (&["log"], f64::ln),
    (&["log", "recip"], |x| x.ln().recip()),
];

pub(crate) struct Formulas<'a> {
    axes: &'a [Axis],
    points: &'a [Point],
    known: Vec<Known>,
    /// Sizes that have not been needed yet.
    unsolved: Vec<Series>,
    /// Sizes at which formulas that fit every trace disagree. No formula can be trusted until
    /// these have been traced too.
    pub doubts: Vec<Point>,
}

impl<'a> Formulas<'a> {
    pub fn new(axes: &'a [Axis], points: &'a [Point]) -> Self {
        let mut formulas = Self {
            axes,
            points,
            known: Vec::new(),
            unsolved: Vec::new(),
            doubts: Vec::new(),
        };
        for axis in 0..axes.len() {
            let series = points.iter().map(|point| point[axis] as i64).collect();
            formulas.add(Expression::Axis(axis), series);
        }
        formulas
    }

    /// Lets later formulas use this size.
    pub fn learn(&mut self, size: &Series) {
        if fixed(size).is_none() && !self.unsolved.contains(size) {
            self.unsolved.push(size.clone());
        }
    }

    pub fn integer(&mut self, series: &[i64]) -> Option<Expression> {
        if let Some(number) = fixed(series) {
            return Some(number.into());
        }
        self.solve_sizes();
        self.checked(series)
    }

    pub fn real(&mut self, values: &[f64]) -> Option<Real> {
        self.solve_sizes();
        let sizes = || self.known.iter().map(|known| &known.expression);
        let shifted = sizes().flat_map(|size| [0, -1, 1].map(|offset| size.apply(Add, offset)));
        let products = sizes().flat_map(|a| sizes().map(|b| a.apply(Mul, b.clone())));
        shifted.chain(products).find_map(|size| {
            FUNCTIONS.iter().find_map(|&(function, apply)| {
                let at = |point: &Point| size.at(point).map_or(f64::NAN, |size| apply(size as f64));
                let pairs = || values.iter().zip(self.points.iter().map(at));
                let factor = pairs()
                    .map(|(y, x)| y / x)
                    .find(|ratio| ratio.is_normal())?;
                let near = |a: f64, b: f64| a == b || (a / b - 1.0).abs() <= ROUNDING;
                let factor = if near(factor, 1.0) { 1.0 } else { factor };
                pairs().all(|(&y, x)| near(y, factor * x)).then(|| Real {
                    size: size.clone(),
                    function,
                    factor,
                })
            })
        })
    }

    fn add(&mut self, expression: Expression, series: Series) {
        if fixed(&series).is_none() && self.known.iter().all(|known| known.series != series) {
            let mut order: Vec<_> = (0..series.len()).collect();
            order.sort_by_key(|&trace| series[trace]);
            self.known.push(Known {
                expression,
                series,
                order,
            });
        }
    }

    fn solve_sizes(&mut self) {
        for size in std::mem::take(&mut self.unsolved) {
            if let Some(expression) = self.checked(&size) {
                self.add(expression, size);
            }
        }
    }

    /// The search proposes, and only this evaluation decides.
    fn checked(&mut self, series: &[i64]) -> Option<Expression> {
        if series.iter().any(|value| value.unsigned_abs() > LARGEST) {
            return None;
        }
        let mut rivals = Vec::new();
        let found = self.search(series, FACTORS, &mut rivals)?;
        let mut traces = self.points.iter().zip(series);
        if !traces.all(|(point, &value)| found.at(point) == Some(value)) {
            return None;
        }
        if let Some((first, others)) = rivals.split_first() {
            let disputed = others.iter().find_map(|other| self.dispute(first, other));
            self.doubts.extend(disputed);
        }
        if found.has_inexact_ratio() {
            self.doubts.extend(self.untraced_edges(&found));
        }
        Some(found)
    }

    /// The sizes on each side of the formula's first steps. If `forward` multiplies by a float, it
    /// may step one size early or late: 180 * 0.35 is below 63.
    fn untraced_edges(&self, formula: &Expression) -> Vec<Point> {
        let traced: HashSet<_> = self.points.iter().collect();
        let edges = self.axes.iter().enumerate().flat_map(|(index, axis)| {
            let along = move |size| {
                let mut point = self.points[0].clone();
                point[index] = size;
                point
            };
            (axis.sizes().zip(axis.sizes().skip(1)))
                .take(RIVALS_COMPARED)
                .map(move |pair| <[usize; 2]>::from(pair).map(along))
                .filter(|[below, above]| formula.at(below) != formula.at(above))
                .take(EDGES)
        });
        (edges.flatten().filter(|point| !traced.contains(point))).collect()
    }

    /// A point in the first range of sizes at which `a` and `b` differ.
    fn dispute(&self, a: &Expression, b: &Expression) -> Option<Point> {
        self.axes.iter().enumerate().find_map(|(index, axis)| {
            let points = axis.sizes().take(RIVALS_COMPARED).map(|size| {
                let mut point = self.points[0].clone();
                point[index] = size;
                point
            });
            let agree = |point: &Point| a.at(point) == b.at(point);
            let range: Vec<_> = points.skip_while(agree).take_while(|p| !agree(p)).collect();
            range.get(range.len() / 2).cloned()
        })
    }

    fn search(
        &self,
        y: &[i64],
        factors: usize,
        rivals: &mut Vec<Expression>,
    ) -> Option<Expression> {
        if let Some(found) = self.of_one_size(y, rivals) {
            return Some(found);
        }
        for x in self.known.iter().filter(|_| factors > 0) {
            if y.iter().zip(&x.series).all(|(y, x)| y % x == 0)
                && let Some(rest) =
                    self.search(&zip(y, &x.series, |y, x| y / x), factors - 1, rivals)
            {
                return Some(x.expression.apply(Mul, rest));
            }
        }
        self.known.iter().find_map(|x| {
            let size = &x.expression;
            if let Some(rest) = self.of_one_size(&zip(y, &x.series, |y, x| y - x), rivals) {
                return Some(size.apply(Add, rest));
            }
            if let Some(sum) = self.of_one_size(&zip(y, &x.series, |y, x| y + x), rivals) {
                return Some(sum.apply(Sub, size.clone()));
            }
            self.known.iter().find_map(|other| {
                let traces = || (0..y.len()).map(|t| (y[t], x.series[t], other.series[t]));
                let least = traces().all(|(y, a, b)| y == a.min(b)).then_some(Min);
                let operator = least.or(traces().all(|(y, a, b)| y == a.max(b)).then_some(Max))?;
                Some(size.apply(operator, other.expression.clone()))
            })
        })
    }

    fn of_one_size(&self, y: &[i64], rivals: &mut Vec<Expression>) -> Option<Expression> {
        if let Some(number) = fixed(y) {
            return Some(number.into());
        }
        if let Some(same) = self.known.iter().find(|x| x.series == y) {
            return Some(same.expression.clone());
        }
        let range = [*y.iter().min()?, *y.iter().max()?];
        let unit = y.iter().fold(0, |unit, value| gcd(unit, value - range[0]));
        let each = || self.known.iter();
        (each().find_map(|x| line(x, y, x.ends(), [i64::MIN, i64::MAX])))
            .or_else(|| each().find_map(|x| stairs(x, y, unit, rivals)))
            .or_else(|| each().find_map(|x| clamped_line(x, y, range)))
    }
}

/// `a * x + b` through two traces, held within `low` and `high`.
fn line(x: &Known, y: &[i64], [i, j]: [usize; 2], [low, high]: [i64; 2]) -> Option<Expression> {
    let a = (y[j] - y[i]) / (x.series[j] - x.series[i]);
    let b = y[i].checked_sub(a.checked_mul(x.series[i])?)?;
    let values = || (x.series.iter()).map(|x| a.saturating_mul(*x).saturating_add(b));
    if !values().zip(y).all(|(at, &y)| at.clamp(low, high) == y) {
        return None;
    }
    let mut found = x.expression.line(a, b);
    if values().any(|value| value < low) {
        found = found.apply(Max, low);
    }
    if values().any(|value| value > high) {
        found = found.apply(Min, high);
    }
    Some(found)
}

fn clamped_line(x: &Known, y: &[i64], [low, high]: [i64; 2]) -> Option<Expression> {
    let mut sloping = x
        .order
        .iter()
        .filter(|&&trace| low < y[trace] && y[trace] < high);
    let (&i, &j) = (sloping.next()?, sloping.next_back()?);
    (x.series[i] < x.series[j]).then(|| line(x, y, [i, j], [low, high]))?
}

/// `(a * x + b) / d * unit + c`. Where the traces leave `b` or `d` open, it adds the formulas at
/// the ends of their ranges to `rivals`.
fn stairs(x: &Known, y: &[i64], unit: i64, rivals: &mut Vec<Expression>) -> Option<Expression> {
    let [i, j] = x.ends();
    let c = y[i].rem_euclid(unit);
    let (run, rise) = (x.series[j] - x.series[i], (y[j] - y[i]) / unit);
    let climbs = |pair: &[usize]| {
        (0..=x.series[pair[1]] - x.series[pair[0]]).contains(&(y[pair[1]] - y[pair[0]]).signum())
    };
    if rise <= 0 || !x.order.windows(2).all(climbs) {
        return None;
    }
    // The range of b for which the formula fits.
    let offsets = |a: i64, d: i64| {
        (x.series.iter().zip(y)).try_fold([i64::MIN, i64::MAX], |[low, high], (x, y)| {
            let least = ((y - c) / unit).checked_mul(d)?.checked_sub(a * x)?;
            let range = [low.max(least), high.min(least.checked_add(d - 1)?)];
            (range[0] <= range[1]).then_some(range)
        })
    };
    (1..=NUMERATOR).find_map(|a| {
        let divisors = (a * run / (rise + 1)).max(2)..=a * run / (rise - 1).max(1) + 1;
        let fits: Vec<_> = (divisors.take(RIVALS_COMPARED))
            .filter_map(|d| Some((d, offsets(a, d)?)))
            .collect();
        let formula = |d: i64, b: i64| {
            // Whole steps go outside, so that the dividend is never negative.
            let quotient = x.expression.line(a, b.rem_euclid(d)).apply(Div, d);
            quotient.line(unit, c + b.div_euclid(d) * unit)
        };
        for &(d, range) in [fits.first()?, fits.last()?] {
            rivals.extend(range.map(|b| formula(d, b)));
        }
        let (d, [b, _]) = fits[0];
        Some(formula(d, b))
    })
}

fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a } else { gcd(b, a % b) }
}
