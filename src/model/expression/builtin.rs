//! The functions that an expression can call.

use crate::model::value::{Number, Operand, leading_number};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Builtin {
    Abs,
    Floor,
    Ceil,
    Round,
    RoundTo,
    Sqrt,
    Ln,
    Log10,
    Exp,
    Sin,
    Cos,
    Atan2,
    Radians,
    Degrees,
    Number,
    Pow,
    Min,
    Max,
    Bit,
    Has,
    If,
    Contains,
    StartsWith,
}

/// Each function's signature, as error messages show it.
const FORMS: [(&str, Builtin); 23] = [
    ("abs(x)", Builtin::Abs),
    ("floor(x)", Builtin::Floor),
    ("ceil(x)", Builtin::Ceil),
    ("round(x)", Builtin::Round),
    ("round(x, decimals)", Builtin::RoundTo),
    ("sqrt(x)", Builtin::Sqrt),
    ("ln(x)", Builtin::Ln),
    ("log10(x)", Builtin::Log10),
    ("exp(x)", Builtin::Exp),
    ("sin(radians)", Builtin::Sin),
    ("cos(radians)", Builtin::Cos),
    ("atan2(y, x)", Builtin::Atan2),
    ("radians(degrees)", Builtin::Radians),
    ("degrees(radians)", Builtin::Degrees),
    ("number(text)", Builtin::Number),
    ("pow(x, exponent)", Builtin::Pow),
    ("min(x, y)", Builtin::Min),
    ("max(x, y)", Builtin::Max),
    ("bit(x, place)", Builtin::Bit),
    ("has(field)", Builtin::Has),
    ("if(condition, then, else)", Builtin::If),
    ("contains(text, part)", Builtin::Contains),
    ("starts_with(text, start)", Builtin::StartsWith),
];

impl Builtin {
    pub fn find(name: &str, arguments: usize) -> Result<Builtin, String> {
        let name_of = |form: &'static str| form.split('(').next().unwrap_or_default();
        let named = || FORMS.iter().filter(|(form, _)| name_of(form) == name);
        if let Some((_, builtin)) = named().find(|(form, _)| form.split(',').count() == arguments) {
            return Ok(*builtin);
        }
        if let Some((form, _)) = named().next_back() {
            return Err(format!("`{name}` is called as {form}"));
        }
        let mut names = FORMS.map(|(form, _)| name_of(form)).to_vec();
        names.dedup();
        Err(format!(
            "there is no function `{name}`; there are `{}`, and for bytes `hex`, `base64`, `u16be` and their kin",
            names.join("`, `")
        ))
    }

    pub fn apply(self, [first, second, third]: [Operand; 3]) -> Operand {
        let x = first.float();
        let pair = x.zip(second.float());
        let exact_pair = first.number.zip(second.number);
        let texts = first.text.zip(second.text);
        Operand::from_float(match self {
            Builtin::Abs => x.map(f64::abs),
            Builtin::Floor => x.map(f64::floor),
            Builtin::Ceil => x.map(f64::ceil),
            Builtin::Round => x.map(f64::round),
            Builtin::RoundTo => pair.map(|(x, decimals)| {
                let scale = 10f64.powi(decimals as i32);
                (x * scale).round() / scale
            }),
            Builtin::Sqrt => x.map(f64::sqrt),
            Builtin::Ln => x.map(f64::ln),
            Builtin::Log10 => x.map(f64::log10),
            Builtin::Exp => x.map(f64::exp),
            Builtin::Sin => x.map(f64::sin),
            Builtin::Cos => x.map(f64::cos),
            Builtin::Atan2 => pair.map(|(y, x)| y.atan2(x)),
            Builtin::Radians => x.map(f64::to_radians),
            Builtin::Degrees => x.map(f64::to_degrees),
            Builtin::Number => {
                return Operand::from_number(first.number.or_else(|| Some(leading_number(first.text?)?.0)));
            }
            Builtin::Pow => pair.map(|(x, y)| x.powf(y)),
            Builtin::Min => return Operand::from_number(exact_pair.map(|(x, y)| if y < x { y } else { x })),
            Builtin::Max => return Operand::from_number(exact_pair.map(|(x, y)| if y > x { y } else { x })),
            Builtin::Bit => exact_pair.map(|(x, position)| bit(x, position.to_float().floor())),
            Builtin::Has => Some(first.is_known().into()),
            Builtin::If => {
                return match first.truth() {
                    Some(true) => second,
                    Some(false) => third,
                    None => Operand::default(),
                };
            }
            Builtin::Contains => texts.map(|(text, part)| text.contains(part).into()),
            Builtin::StartsWith => texts.map(|(text, start)| text.starts_with(start).into()),
        })
    }
}

/// The bit of `x` at `position`. A negative number has the bits of its two's complement.
fn bit(x: Number, position: f64) -> f64 {
    match x.to_integer() {
        Some(integer) if position >= 0.0 => (integer >> position.min(127.0) as u32 & 1) as f64,
        _ => (x.to_float() / position.exp2()).floor().rem_euclid(2.0),
    }
}
