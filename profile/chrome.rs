//! Chrome's trace format: a JSON object whose `traceEvents` begin and end slices of tracks.

use std::collections::HashMap;
use std::fmt::{self, Display, Write as _};
use std::io::{self, BufWriter, Write};

use super::events::{Event, Opening, Track, all_events};
use super::info::Subject;
use super::{ProductInfo, RangeInfo};

pub(super) fn write(tracks: &[Track], dropped: u64, out: &mut dyn Write) -> io::Result<()> {
    let mut out = BufWriter::new(out);
    let pid = std::process::id();
    let products: Products<'_> = all_events(tracks)
        .filter_map(|event| match event {
            Event::Begin(Opening::Product(product)) => Some((product[0].id(), &product[0])),
            _ => None,
        })
        .collect();

    // Viewers hide `otherData`, so the name of the process tells of losses too.
    let losses = if dropped > 0 { format!(" ({dropped} ranges dropped)") } else { String::new() };
    write!(out, r#"{{"displayTimeUnit":"ns","otherData":{{"dropped":{dropped}}},"traceEvents":["#)?;
    write!(
        out,
        r#"{{"ph":"M","pid":{pid},"name":"process_name","args":{{"name":"qgemm{losses}"}}}}"#
    )?;
    // Perfetto takes a thread with the number of its process for the main one.
    for (tid, track) in (u64::from(pid)..).zip(tracks) {
        let start = format!(",\n{{\"pid\":{pid},\"tid\":{tid},\"ph\":");
        let name = Json(&track.name);
        write!(out, r#"{start}"M","name":"thread_name","args":{{"name":{name}}}}}"#)?;
        for (time, event) in &track.events {
            out.write_all(start.as_bytes())?;
            match event {
                Event::Begin(opening) => write_opening(opening, &products, &mut out),
                Event::End(end) if end.tasks > 0 => write!(
                    out,
                    r#""E","args":{{"tasks":{},"taken_over":{},"scheduling_ns":{}}}"#,
                    end.tasks,
                    end.tasks_taken_over,
                    end.scheduling().as_nanos()
                ),
                Event::End(_) | Event::Cut => write!(out, r#""E""#),
                Event::Mark(name) => {
                    write!(out, r#""i","s":"t","cat":"user","name":{}"#, Json(name))
                }
            }?;
            write!(out, r#","ts":{}.{:03}}}"#, time / 1000, time % 1000)?;
        }
    }
    writeln!(out, "]}}")?;
    out.flush()
}

type Products<'a> = HashMap<u64, &'a ProductInfo<'static>>;

fn write_opening(
    opening: &Opening,
    products: &Products<'_>,
    out: &mut impl Write,
) -> io::Result<()> {
    let phase = opening.phase();
    write!(out, r#""B","cat":"{phase}","name":"#)?;
    match opening {
        Opening::Product(product) => {
            let [product] = &**product;
            let (report, label) = (product.report(), Json(&product.label));
            let (id, m, n, k) = (product.id(), product.m(), product.n(), product.k());
            write!(out, r#"{},"args":{{"id":{id},"label":{label},"#, Json(product))?;
            write!(out, r#""format":"{}","m":{m},"n":{n},"k":{k},"#, product.format())?;
            write!(out, r#""kernel":"{}","threads":{}}}"#, report.kernel(), report.threads())
        }
        Opening::Step(id, _) => {
            write!(out, r#""{phase}","args":{{"id":{id}"#)?;
            // The caller's buffer may have been full when a worker's was not.
            if let Some(product) = products.get(id) {
                write!(out, r#","product":{}"#, Json(product))?;
            }
            write!(out, "}}")
        }
        Opening::Pack(weights) => write!(out, "{}", Json(RangeInfo(Subject::Pack(&weights[0])))),
        Opening::User(name) => write!(out, "{}", Json(name)),
    }
}

/// Prints as a JSON string.
struct Json<T>(T);

impl<T: Display> Display for Json<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_char('"')?;
        for character in self.0.to_string().chars() {
            match character {
                '"' | '\\' => write!(f, "\\{character}"),
                ..' ' => write!(f, "\\u{:04x}", u32::from(character)),
                _ => f.write_char(character),
            }?;
        }
        f.write_char('"')
    }
}
