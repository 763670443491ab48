# The staging folder and the payload in it. Set above: $id and $parents.

function New-Stage {
    foreach ($parent in $parents + [IO.Path]::GetTempPath()) {
        $run.Stage = [IO.Path]::GetFullPath([IO.Path]::Combine($parent, "tfboot-$id"))
        try {
            New-PrivateFolder $run.Stage
            $run.Record = Open-Record $run.Stage CreateNew
            return
        } catch { $cause = $_; Remove-Path $run.Stage }
    }
    throw "No folder to work in. Set script_path. $cause"
}

# A run holds its record open for as long as it lives. It lists what the run keeps outside its folder.
function Open-Record($stage, [IO.FileMode]$mode) {
    [IO.FileStream]::new([IO.Path]::Combine($stage, 'record'), $mode, [IO.FileAccess]::ReadWrite, [IO.FileShare]::None)
}

function Update-Record {
    $run.Record.SetLength(0)
    foreach ($path in $run.TemporaryFiles + $run.Pending) { if ($path) { Write-Text $run.Record "$([IO.Path]::GetFullPath($path))`n" } }
    $run.Record.Flush()
}

# Another user could plant a folder whose record names any file.
function Test-Owner($folder) {
    -not (Test-Link $folder) -and (Get-Acl -LiteralPath $folder).Owner -eq (Get-Acl -LiteralPath $run.Stage).Owner
}

# Cleans up after the runs that have lost their shells.
function Remove-LostStages {
    try { $folders = [IO.Directory]::GetDirectories([IO.Path]::GetDirectoryName($run.Stage), 'tfboot-*') } catch { return }
    foreach ($folder in $folders) {
        if ($folder -eq $run.Stage) { continue }
        try {
            $record = [IO.StreamReader]::new((Open-Record $folder Open))
            try { $paths = $record.ReadToEnd().Split("`n") } finally { $record.Dispose() }
            if (Test-Owner $folder) { foreach ($path in $paths + $folder) { if ($path) { Remove-Path $path } } }
        } catch { }
    }
}

# Lines of base64, and last a dot with the SHA-256 of this script and the data. Tells if they match.
function Receive-Data {
    $path = [IO.Path]::Combine($run.Stage, 'payload')
    $run.Data = [IO.FileStream]::new($path, [IO.FileMode]::CreateNew, [IO.FileAccess]::ReadWrite, [IO.FileShare]::None, 65536, [IO.FileOptions]::DeleteOnClose)
    $hash = [Security.Cryptography.SHA256]::Create()
    $bytes = $runner
    while ($true) {
        $null = $hash.TransformBlock($bytes, 0, $bytes.Length, $null, 0)
        $line = $stdin.ReadLine()
        if (-not $line -or $line[0] -eq '.') { break }
        try { $bytes = [Convert]::FromBase64String($line) } catch { return $false }
        $run.Data.Write($bytes, 0, $bytes.Length)
    }
    $null = $hash.TransformFinalBlock($buffer, 0, 0)
    $line -eq '.' + (Format-Bytes $hash.Hash)
}

function Save-Data($path, [long]$offset, [long]$size) {
    $run.Data.Position = $offset
    $file = [IO.File]::OpenWrite($path)
    try {
        while ($size -gt 0) {
            $count = $run.Data.Read($buffer, 0, [Math]::Min($size, [long]$buffer.Length))
            if (-not $count) { throw 'The upload was cut short.' }
            $file.Write($buffer, 0, $count)
            $size -= $count
        }
    } finally { $file.Dispose() }
}

function Read-Text([long]$offset, [int]$size) {
    $run.Data.Position = $offset
    $utf8.GetString([IO.BinaryReader]::new($run.Data).ReadBytes($size))
}
